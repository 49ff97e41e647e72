"""Whether a stored result is still what its cell would give."""

import graphlib
from collections.abc import Callable, Sequence
from dataclasses import replace

from benchmark.datamodules.request import SUBWORD_TOKENIZERS
from benchmark.errors import UsageError
from benchmark.planning.behaviour import is_same
from benchmark.planning.cell import Cell, budget_of
from benchmark.planning.presets import tuned_settings
from benchmark.planning.tasks import task_of
from benchmark.planning.upgrade import upgraded
from benchmark.records import old_splits
from benchmark.records.record import Record
from benchmark.registry.revisions import SCORER_VERSION


def is_current(record: Record, cell: Cell) -> bool:
    """The one definition, for `run` and for the board. The record is of the cell's row."""
    record = upgraded(record, cell)
    if not (record.data and cell.data):
        return False
    tuned = tuned_settings(record.presets_from, cell)
    input_keys = [each.key for each in cell.inputs]
    return (
        (record.scorer_version, record.code_digest) == (SCORER_VERSION, cell.code)
        and record.data.digest == (cell.data.text_digest if record.kind == "pretrained" else cell.data.digest)
        and is_same(record.behaviour, cell.behaviour)
        and task_of(record).choices() == cell.task.choices()
        and (record.kind != "neural" or record.allowance == cell.budget)
        and all(tuned.get(name) == value for name, value in record.inherited.items())
        and (record.input_keys == input_keys or not (record.input_keys and input_keys))
    )


def stale_keys(records: Sequence[Record], planned: Sequence[Cell] = ()) -> set[str]:
    keys = {cell.slot: cell.key for cell in planned}
    cells: dict[str, Cell | None] = {}  # by row, since hashing a plug-in reads its files
    stale, scored = set(), []
    for record in records:
        if not record.data:
            continue
        model = record.source, record.overrides, record.parts, record.start, record.trials
        row = repr([record.row, model, record.shipped_config, bool(record.behaviour)])
        cell = cells[row] = cells[row] if row in cells else _cell_today(record)
        if record.slot in keys:
            is_stale = record.key != keys[record.slot]
        else:
            is_stale = cell is not None and not is_current(record, replace(cell, data=record.data))
        if is_stale:
            stale.add(record.key)
        elif not record.context_length:  # a point of a curve may be new and yet of old data, so it follows its input
            scored.append(upgraded(record, cell) if cell else record)

    # A dataset's current text, and a row's current version, are those of this run's cells or else of the newest result.
    scored.sort(key=lambda record: (record.slot in keys, max(record.created, record.confirmed)))
    stale |= _outdated(scored, _data_place, lambda record: record.data and record.data.digest)
    scored = [record for record in scored if record.key not in stale]
    stale |= _outdated(scored, lambda each: each.row, lambda each: (each.code_digest, task_of(each).choices()))

    inputs = {record.key: record.input_keys for record in records}
    for key in graphlib.TopologicalSorter(inputs).static_order():
        if any(each in stale or each not in inputs for each in inputs.get(key, ())):
            stale.add(key)
    return stale


def _cell_today(record: Record) -> Cell | None:
    """None where nothing can be known against a result: its split is gone, or its plug-in is not on this machine."""
    try:
        return None if record.split in old_splits.REMARKS else Cell.of(record)
    except (OSError, UsageError):
        return None


def _outdated(
    records: Sequence[Record], group: Callable[[Record], object], version: Callable[[Record], object]
) -> set[str]:
    """The keys of those whose version is not that of the last in their group."""
    latest = {group(record): version(record) for record in records}
    return {record.key for record in records if version(record) != latest[group(record)]}


def _data_place(record: Record) -> tuple[object, ...]:
    held_out_cap = record.data and record.data.held_out_cap
    vocab_size = budget_of(record).vocab_size if record.tokenizer in SUBWORD_TOKENIZERS else 0
    return record.dataset, record.split, record.tokenizer, vocab_size, record.allowance.limits, held_out_cap
