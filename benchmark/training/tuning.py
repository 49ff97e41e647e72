"""Tunes a model on valid. Every trial has a whole schedule of rates, and a seed that no row of the board has."""

import json
import math
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from torch import distributed

from benchmark.common.files import digest, read_state, write_atomic
from benchmark.errors import CellError

TUNING_SEED = 1_000_000
FACTORS = {"lr": 2, "input_scale": 4, "weight_decay": 2}  # between neighbours, in the order of the search
DROPOUTS = (0.0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5)
_MOST_MOVES = {"lr": 10, "input_scale": 3, "weight_decay": 4, "dropout": len(DROPOUTS)}
_MOST_ROUNDS = 3
_WORTH_A_ROUND = 0.02  # nats, or about three times the noise between seeds
_NOISE = 0.004  # of the loss: twice the spread between two trials whose settings are equally good
_SMALL_WEIGHT_DECAY = 0.05  # the neighbour of none
_RANDOM_LR_RANGE = 4  # times above and below the model's own rate

Settings = dict[str, float]
LossOf = Callable[[Settings], float | None]  # None for a trial that has not run; infinite for one that diverged


@dataclass
class Search:
    """How far a search has come with the losses at hand."""

    trials: list[Settings]  # all that it has asked for; those without a loss can run at once
    best: Settings = field(default_factory=dict)
    converged: bool = False  # the learning rate of the lowest loss has a worse neighbour on each side


def bracket_search(defaults: dict[str, Any], loss_of: LossOf) -> Search:
    """Moves one setting at a time to its best value, unless the gain is within the noise.

    The learning rate is the first, and the last if another has moved. If the others gained much, it goes round again.
    """
    best = {name: defaults[name] for name in _MOST_MOVES if isinstance(defaults.get(name), float)}
    if best.get("input_scale") == 0:  # a module that keeps its own scale
        del best["input_scale"]
    if not best:
        return Search([{}])
    search = Search([])
    for _ in range(_MOST_ROUNDS):
        losses = []
        for name in [*best, *best.keys() & {"lr"}]:  # where nothing has moved, that asks for no new trial
            if (found := _move(name, best, loss_of, search)) is None:
                return search
            search.best, loss = found
            best = search.best
            if loss == math.inf:
                return search
            losses.append(loss)
        if losses[0] - losses[-1] <= _WORTH_A_ROUND:
            break
    return search


def _move(name: str, best: Settings, loss_of: LossOf, search: Search) -> tuple[Settings, float] | None:
    """The best settings along this one, and their loss. None if that needs a trial that has not run."""
    if name == "lr":
        search.converged = False
    # It looks on past a small gain, since those can add up.
    path = [best]
    for _ in range(_MOST_MOVES[name]):
        around = [best, *(best | {name: value} for value in _neighbours(name, best[name]))]
        search.trials += [trial for trial in around if trial not in search.trials]
        losses = [loss for trial in around if (loss := loss_of(trial)) is not None]
        if len(losses) < len(around):
            return None
        winner = around[1] if math.isinf(min(losses)) else around[losses.index(min(losses))]
        if winner == best:
            search.converged |= name == "lr" and losses[0] < min(losses[1:])  # a model may ignore the rate
            break
        path.append(best := winner)
    return _first_within_noise(path, loss_of)


def _first_within_noise(trials: list[Settings], loss_of: LossOf) -> tuple[Settings, float]:
    """The first trial that no other clearly beats, and its loss."""
    losses = [math.inf if (loss := loss_of(trial)) is None else loss for trial in trials]
    limit = min(losses) + _NOISE * abs(min(losses))
    return next((trial, loss) for trial, loss in zip(trials, losses, strict=True) if loss <= limit)


def _neighbours(name: str, value: float) -> list[float]:
    """The lower first."""
    if name == "dropout":
        return [rate for rate in DROPOUTS if rate < value][-1:] + [rate for rate in DROPOUTS if rate > value][:1]
    return [value / FACTORS[name], value * FACTORS[name]] if value else [_SMALL_WEIGHT_DECAY]


def random_search(defaults: dict[str, Any], count: int, loss_of: LossOf) -> Search:
    """The model's own learning rate and dropout, then quasi-random points that are the same for every model."""
    from scipy.stats import qmc  # slow to import

    names = [name for name in ("lr", "dropout") if isinstance(defaults.get(name), float)]
    trials = [{name: defaults[name] for name in names}]
    for first, second in qmc.Halton(2, seed=0).random(count - 1):
        values = {"lr": defaults.get("lr", 0) * _RANDOM_LR_RANGE ** (2 * first - 1), "dropout": DROPOUTS[-1] * second}
        trials.append({name: float(f"{values[name]:.3g}") for name in names})
    lowest = min(trials, key=lambda trial: math.inf if (loss := loss_of(trial)) is None else loss)
    return Search(trials, _first_within_noise([trials[0], lowest], loss_of)[0])


def fallback(tuning: dict[str, Any], lr: float) -> Settings | None:
    """The best trial with a rate below this one; past the lowest, half the rate. None for a row that has no trials."""
    trials = [trial for trial in tuning.get("trials", []) if trial["valid_loss"] is not None]
    lower = [trial for trial in trials if trial["settings"].get("lr", lr) < lr]
    if lower:
        return min(lower, key=lambda trial: trial["valid_loss"])["settings"]
    return {"lr": lr / FACTORS["lr"]} if trials else None


def _as_if_the_rest_lose(loss_of: LossOf) -> LossOf:
    """An infinite loss would mean that a trial diverged, which moves the search."""
    return lambda trial: sys.float_info.max if (loss := loss_of(trial)) is None else loss


class Trials:
    """The trials of one row, in a folder that its seeds share. Each worker runs whichever trial no other holds."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def _path(self, trial: Settings) -> Path:
        return self.folder / digest(trial)[:16]

    def loss_of(self, trial: Settings) -> float | None:
        return read_state(self._path(trial).with_suffix(".json")).get("valid_loss")

    def run(
        self,
        search: Callable[[LossOf], Search],
        valid_loss: Callable[[Settings, Path, int], float],
        on_wait: Callable[[], None],
    ) -> tuple[Settings, dict[str, Any]]:
        """The best settings, and the record of the search. `valid_loss` also gets a folder and the trial's number."""
        shared = distributed.is_initialized()
        leader = not shared or distributed.get_rank() == 0
        while True:
            with ExitStack() as locks:
                number, state = self._claim(search, on_wait, locks) if leader else (None, Search([]))
                if shared:
                    order: list[Any] = [number, state]
                    distributed.broadcast_object_list(order)
                    number, state = order
                if number is None:
                    return self._outcome(state)
                trial = state.trials[number]
                path = self._path(trial)
                try:
                    loss = valid_loss(trial, path, number)
                except FloatingPointError:
                    loss = math.inf
                if leader:
                    result = json.dumps({"settings": trial, "valid_loss": loss})
                    write_atomic(path.with_suffix(".json"), result.encode())
                    shutil.rmtree(path, ignore_errors=True)

    def _claim(
        self, search: Callable[[LossOf], Search], on_wait: Callable[[], None], locks: ExitStack
    ) -> tuple[int | None, Search]:
        """Locks a trial, and gives its number in a search. Once the search is over, no number and the whole search."""
        while True:
            loss_of = self._one_reading()
            state = search(loss_of)
            if all(loss_of(trial) is not None for trial in state.trials):
                return None, state
            # Rather than wait, a worker takes a trial that will be needed if those in progress lose. If they win, the
            # search never asks for it, so the outcome does not depend on the number of workers.
            ahead = search(_as_if_the_rest_lose(loss_of))
            for number, trial in enumerate(ahead.trials):
                if loss_of(trial) is None and self._lock(trial, locks):
                    return number, ahead
            on_wait()
            time.sleep(0.2)

    def _one_reading(self) -> LossOf:
        """Reads each trial once, since other workers go on writing."""
        known: dict[str, float | None] = {}
        return lambda trial: known.setdefault(digest(trial), self.loss_of(trial))

    def _lock(self, trial: Settings, locks: ExitStack) -> bool:
        """False if another worker has the trial, or has just finished it."""
        with suppress(Timeout):
            locks.enter_context(FileLock(self._path(trial).with_suffix(".lock"), timeout=0))
            return self.loss_of(trial) is None
        return False

    def _outcome(self, state: Search) -> tuple[Settings, dict[str, Any]]:
        losses = [self.loss_of(trial) or 0.0 for trial in state.trials]
        if math.isinf(min(losses)):
            raise CellError("Every tuning trial diverged. Use `check` to see where, or set a lower lr.")
        trials = [
            {"settings": trial, "valid_loss": loss if math.isfinite(loss) else None}
            for trial, loss in zip(state.trials, losses, strict=True)
        ]
        return state.best, {"converged": state.converged, "best": state.best, "trials": trials}
