"""One dataset, one budget and one set of devices, on which a study or a ladder runs round after round."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from benchmark.datamodules.storage.prepared import Prepared
from benchmark.pipeline.job import Executor
from benchmark.planning.cell import Cell, ModelSpec
from benchmark.planning.plan import Grid, Plan, add_cells
from benchmark.records.record import Record
from benchmark.records.store import Store, shipped_records
from benchmark.scheduling.runner import Outcome, run_plan
from benchmark.scheduling.scheduler import Limits

Rows = Sequence[tuple[ModelSpec, int]]  # each with its number of seeds


@dataclass
class Experiment:
    grid: Grid  # its budget and context
    data: Prepared
    out: Path
    make_executor: Callable[[], Executor]
    limits: Limits
    workers: int = 1
    published_baselines: bool = False
    rounds: int = 0

    @cached_property
    def published_keys(self) -> set[str]:
        """Of the results that are taken from the published board."""
        return {record.key for record in shipped_records()} if self.published_baselines else set()

    def plan(self, rows: Rows) -> Plan:
        plan = Plan()
        for spec, seeds in rows:
            add_cells(plan, replace(self.grid, specs=[spec], seeds=seeds), self.data, Store(self.out))
        return plan

    def run(self, rows: Rows) -> Outcome:
        self.rounds += 1
        return run_plan(
            self.plan(rows),
            self.out,
            self.make_executor,
            self.limits,
            self.published_baselines,
            pictures=False,
            with_sizes=self.rounds == 1,
        )

    def cells(self, spec: ModelSpec, seeds: int) -> list[Cell]:
        """Its own, without those that it is made from."""
        return [cell for cell in self.plan([(spec, seeds)]).cells if cell.spec == spec]

    def records(self, spec: ModelSpec, seeds: int) -> list[Record]:
        stored = ((cell, Store(self.out).get(cell.slot)) for cell in self.cells(spec, seeds))
        return [record for cell, record in stored if record and record.key == cell.key]
