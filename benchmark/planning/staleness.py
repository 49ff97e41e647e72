"""Rewrites the board from the store, marking the results that code or data have outdated."""

import functools
from collections.abc import Sequence

from benchmark.allowances import BUDGETS, RECIPE
from benchmark.errors import UsageError
from benchmark.planning.cell import Cell, ModelSpec, version_of
from benchmark.planning.model_specs import shipped_configs
from benchmark.planning.presets import best_settings, shipped_tuning
from benchmark.records import old_splits
from benchmark.records.record import Record
from benchmark.registry.revisions import SCORER_VERSION, Code, code_digest


def stale_keys(records: Sequence[Record], planned: Sequence[Cell] = ()) -> set[str]:
    keys = {cell.slot: cell.key for cell in planned}
    current_code = functools.cache(_current_code)
    recipes = shipped_configs()
    stale = set()
    for record in records:
        if record.slot in keys:
            outdated = record.key != keys[record.slot]
        elif record.split in old_splits.REMARKS:  # nothing can be run on these again, so they keep their ranks
            outdated = False
        else:
            code = current_code(ModelSpec.of(record).code(record.budget))
            outdated = record.scorer_version != SCORER_VERSION or code not in (None, record.code_digest)
            outdated |= _has_other_preset(record)
            if record.name in recipes:
                outdated |= record.overrides != recipes[record.model].overrides
        if outdated and record.data:
            stale.add(record.key)

    # A dataset's current text, and a row's current version, are those of this run's cells or else of the newest result.
    # A point of a context curve may be new and yet of old data, so it has no say, and follows its part.
    scored = [record for record in records if record.data and not record.context_length]
    scored.sort(key=lambda record: (keys.get(record.slot) == record.key, max(record.created, record.confirmed)))
    versions = {_data_place: lambda record: record.data.digest, row_of: lambda record: version_of(record.key)}
    for place, version in versions.items():
        latest = {place(record): version(record) for record in scored if record.key not in stale}
        stale |= {record.key for record in scored if version(record) != latest.get(place(record))}

    for _ in range(2):  # a part may be a control, which has a part of its own
        current = {record.key for record in records} - stale
        stale |= {record.key for record in records if not current.issuperset(record.settings.get("part_keys", []))}
    return stale


def row_of(record: Record) -> tuple[str, ...]:
    """What the seeds of one row have in common."""
    place = record.dataset, record.split, record.tokenizer, record.budget, record.context
    return record.name, *place, str(record.context_length), str(record.rung)


def _has_other_preset(record: Record) -> bool:
    if record.data is None or record.status != "ok" or record.trials:
        return False
    preset = best_settings(shipped_tuning(record.source, record.budget, record.tokenizer, record.context, record.data))
    return any(record.settings.get(name) != value for name, value in preset.items() if name not in record.overrides)


def _data_place(record: Record) -> tuple[object, ...]:
    return record.dataset, record.split, record.tokenizer, record.budget == "smoke"


def _current_code(code: Code) -> str | None:
    """None for a plug-in that is not on this machine: nothing is known against its result."""
    try:
        return code_digest(code) if code.budget in (*BUDGETS, RECIPE) else None
    except (OSError, UsageError):
        return None
