"""Carries out a plan: what is missing or stale is computed, and the board is rewritten."""

import contextlib
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import Timeout

from benchmark.board.writer import Board
from benchmark.errors import UsageError
from benchmark.pipeline.job import Executor, Job
from benchmark.planning.cell import Cell, data_info, version_of
from benchmark.planning.plan import Plan, pending_cells
from benchmark.records.record import Record
from benchmark.records.store import Store, shipped_records
from benchmark.registry.builtin import built_ins
from benchmark.scheduling.progress import Progress, describe_plan, describe_replacements
from benchmark.scheduling.refresh import refresh_board
from benchmark.scheduling.scheduler import Limits, Scheduler

_MIXTURES = 3


@dataclass
class Outcome:
    board: Board
    records: list[Record]  # of the plan's cells that are finished, well or badly
    computed: list[Cell]
    unfinished: list[Cell]

    @property
    def failures(self) -> list[Record]:
        return [record for record in self.records if record.status in ("failed", "refused")]


def run_plan(
    plan: Plan,
    out: Path,
    make_executor: Callable[[], Executor],
    limits: Limits,
    published_baselines: bool = False,
    pictures: bool = True,
    with_sizes: bool = True,
) -> Outcome:
    store = Store(out)
    if published_baselines:
        _copy_published(plan, store)
    pending = pending_cells(plan, store)
    trained = [cell for cell in pending if cell.spec.kind != "mixture"]
    for spec in {cell.spec.name: cell.spec for cell in trained}.values():
        if not spec.base and (spec.overrides or spec.source not in built_ins()):
            from benchmark.pipeline.run_cell import check_settings  # imports torch

            check_settings(spec)
    executor = make_executor() if trained else None
    devices = f"\nRunning on {executor.description}." if executor else ""
    print(describe_plan(plan, pending, with_sizes) + devices, flush=True)
    if replaced := describe_replacements(plan, pending, store):
        print("warning:", *replaced, file=sys.stderr)
    _record_unavailable(plan, store)
    update_records(plan, store)
    _clear_finished_work(plan, pending, out)

    progress, unfinished = Progress(pending), list[Cell]()
    for stage in sorted({_stage(cell) for cell in pending}):
        cells = [cell for cell in pending if _stage(cell) == stage]
        unfinished += [cell for cell in cells if any(part in unfinished for part in plan.parts.get(cell.slot, ()))]
        cells = [cell for cell in cells if cell not in unfinished]
        if stage == _MIXTURES:
            from benchmark.pipeline.mixtures import score_mixture

            for cell in cells:
                store.save(mixture := score_mixture(cell, plan.parts[cell.slot], plan.data_of(cell), store))
                progress.finish(cell, mixture)
        elif cells:
            unfinished += Scheduler(plan, out, executor or make_executor(), limits, progress).run(cells)
            executor = None  # a scheduler closes it
    records = [record for cell in plan.cells if cell not in unfinished and (record := store.get(cell.slot))]
    computed = [cell for cell in pending if cell not in unfinished]
    return Outcome(refresh_board(out, plan.cells, pictures), records + plan.blocked, computed, unfinished)


def _stage(cell: Cell) -> int:
    """A cell reads the checkpoints of earlier stages only."""
    return _MIXTURES if cell.spec.kind == "mixture" else bool(cell.spec.control) + bool(cell.spec.context_length)


def _copy_published(plan: Plan, store: Store) -> None:
    shipped = {(record.slot, record.key): record for record in shipped_records() if record.status == "ok"}
    if not shipped:
        raise UsageError("This installation holds no published baselines. Run without --published-baselines.")
    taken = [record for cell in pending_cells(plan, store) if (record := shipped.get((cell.slot, cell.key)))]
    for record in taken:
        store.save(replace(record, published=True))
    if taken:
        print(f"Taken from the published board: {', '.join(dict.fromkeys(record.name for record in taken))}.")


def update_records(plan: Plan, store: Store) -> None:
    """Dates and ids can change while the tokens do not, and a file can move. The figures stand; the rest is updated."""
    cells = {version_of(cell.key): cell for cell in plan.cells}
    infos = {(data.name, data.split, data.text_digest): data_info(data) for data in plan.data.values()}
    for record in store.load_all():
        new = record
        if cell := cells.get(version_of(record.key)):
            new = replace(new, source=cell.spec.source, overrides=cell.spec.overrides)
            if cell.tuning and not cell.trials:  # a newly shipped search may have found the same settings
                new = replace(new, tuning=cell.tuning)
        if record.data and (now := infos.get((record.dataset, record.split, record.data.text_digest))):
            info = replace(record.data, audit=now.audit, fallback_reason=now.fallback_reason)
            new = replace(new, data=replace(info, notes=now.notes) if cell else info)
        if new != record:
            store.save(new)


def _clear_finished_work(plan: Plan, pending: list[Cell], out: Path) -> None:
    """A cell that ended while no run was watching has left its snapshots behind."""
    for cell in plan.cells:
        if (job := Job(out, cell)).folder.is_dir() and cell not in pending:
            with contextlib.suppress(Timeout), job.lock().acquire(timeout=0):
                job.remove()


def _record_unavailable(plan: Plan, store: Store) -> None:
    """A dataset that is away today takes no result off the board; one that is back loses its `unavailable` rows."""
    records = store.load()
    present = {data.name for data in plan.data.values()}
    for record in records:
        if record.data is None and record.dataset in present:
            store.remove(record.slot)
    held = {(record.name, record.dataset, record.tokenizer, record.budget) for record in records if record.data}
    for record in plan.blocked:
        old = store.get(record.slot)
        if (record.name, record.dataset, record.tokenizer, record.budget) not in held and (
            not old or old.cause != record.cause
        ):
            store.save(record)
