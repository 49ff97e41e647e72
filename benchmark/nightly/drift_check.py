"""Trains one finished cell again, apart from the board, to see whether the libraries have moved its figure."""

import datetime
import math
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmark.common.files import untracked_folder
from benchmark.pipeline.job import Executor
from benchmark.planning.cell import Cell
from benchmark.planning.plan import Plan, result_of
from benchmark.planning.tasks import Train
from benchmark.records.record import Record
from benchmark.records.store import Store
from benchmark.scheduling.progress import Progress
from benchmark.scheduling.scheduler import Limits, Scheduler
from benchmark.stats.comparison import DRIFT_TOLERANCE, rerun_tolerance

_AFFORDABLE_SECONDS = 600


@dataclass
class DriftCheck:
    stored: Record
    fresh: Record | None  # None when time ran out
    seeds: Sequence[Record]  # of the stored record's row

    @property
    def drift(self) -> float:
        """The larger of the changes in valid and test loss, in nats."""
        assert self.fresh
        pairs = ((self.stored.valid, self.fresh.valid), (self.stored.test, self.fresh.test))
        changes = (
            (new.nats - old.nats) / old.tokens if old.zero_tokens == new.zero_tokens else math.inf
            for old, new in pairs
            if old and new
        )
        return max(changes, key=abs)

    @property
    def tolerance(self) -> float:
        """In nats."""
        assert self.fresh
        setting = ("hardware", "precision", "compiled", "versions", "notes")
        alike = all(getattr(self.stored, name) == getattr(self.fresh, name) for name in setting)
        if self.stored.kind == "count" or (alike and self.stored.device == "cpu"):
            return math.log1p(DRIFT_TOLERANCE)
        losses = [seed.test.loss for seed in self.seeds or [self.stored] if seed.test and math.isfinite(seed.test.loss)]
        return rerun_tolerance(losses or [0.0])

    @property
    def failed(self) -> bool:
        return self.fresh is not None and (self.fresh.status != "ok" or abs(self.drift) > self.tolerance)


def choose_cell(cells: Sequence[Cell], store: Store, day: datetime.date) -> Cell | None:
    """The finished cells that are cheap take turns, a day each; if none is cheap, the cheapest."""
    seconds = {}
    for cell in sorted(cells, key=lambda cell: cell.slot):
        record = result_of(cell, store)
        if type(cell.task) is Train and not cell.budget.rung and record and record.status == "ok":
            seconds[cell] = (record.train_seconds or 0.0) * (1 + record.trials)
    cheap = [cell for cell in seconds if seconds[cell] <= max(_AFFORDABLE_SECONDS, min(seconds.values()))]
    return cheap[day.toordinal() % len(cheap)] if cheap else None


def run_drift_check(
    cell: Cell, plan: Plan, out: Path, make_executor: Callable[[], Executor], limits: Limits
) -> DriftCheck:
    scratch = untracked_folder(out, "work") / "drift-check"
    shutil.rmtree(scratch, ignore_errors=True)  # nothing of an earlier night may stand in for tonight's training
    print(f"Drift check: {cell.label}.", flush=True)
    Scheduler(Plan([cell], plan.data), scratch, make_executor(), limits, Progress([cell])).run([cell])
    records = Store(out).load()
    stored = next(record for record in records if record.slot == cell.slot)
    seeds = [record for record in records if record.status == "ok" and record.row == stored.row]
    check = DriftCheck(stored, Store(scratch).get(cell.slot), seeds)
    if check.fresh and not check.failed:
        shutil.rmtree(scratch)
    return check
