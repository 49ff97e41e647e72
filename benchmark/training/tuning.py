"""Gives every neural model the same trials of learning rate and dropout, and picks the best on valid."""

import json
import math
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from torch import distributed

from benchmark.common.files import read_state, write_atomic
from benchmark.errors import CellError

LR_RANGE = 4  # times above and below the model's own rate, since optimizers differ in scale
MOST_DROPOUT = 0.5


def trial_settings(defaults: dict[str, Any], trials: int) -> list[dict[str, float]]:
    """The model's own settings, then quasi-random points that are the same for every model."""
    from scipy.stats import qmc  # slow to import

    names = ["lr", *(["dropout"] if isinstance(defaults.get("dropout"), float) else [])]
    chosen = [{name: defaults[name] for name in names}]
    for first, second in qmc.Halton(2, seed=0).random(trials - 1):
        values = {"lr": defaults["lr"] * LR_RANGE ** (2 * first - 1), "dropout": MOST_DROPOUT * second}
        chosen.append({name: float(f"{values[name]:.3g}") for name in names})
    return chosen


def tune(
    candidates: list[dict[str, float]],
    valid_loss: Callable[[int, Path], float],
    folder: Path,
    waiting: Callable[[], None],
) -> int:
    """The index of the best trial, whose subfolder of `folder` is kept. All seeds of a row share that folder."""
    leader = not distributed.is_initialized() or distributed.get_rank() == 0
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / "lock")
    while leader and not lock.is_locked:
        try:
            lock.acquire(timeout=1)
        except Timeout:
            waiting()
    try:
        stored = [read_state(folder / "losses.json").get("losses", [])]
        if distributed.is_initialized():
            distributed.broadcast_object_list(stored)
        losses: list[float] = stored[0]
        for trial in range(len(losses), len(candidates)):
            try:
                losses.append(valid_loss(trial, folder / str(trial)))
            except FloatingPointError:
                if distributed.is_initialized():  # the other ranks may not have noticed yet
                    raise
                losses.append(math.inf)
            if leader:
                write_atomic(folder / "losses.json", json.dumps({"losses": losses}).encode())
                for loser in set(range(trial + 1)) - {losses.index(min(losses))}:
                    shutil.rmtree(folder / str(loser), ignore_errors=True)
    finally:
        lock.release()
    if math.isinf(min(losses)):
        raise CellError("Every tuning trial diverged. Run without --tune to see where, or set a lower lr.")
    return losses.index(min(losses))
