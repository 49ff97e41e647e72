"""Rewrites the board from the store, marking the results that code or data have outdated."""

import functools
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmark.board.record import Record
from benchmark.board.store import Store
from benchmark.board.views.writer import Board, write_board
from benchmark.budgets import BUDGETS, RECIPE
from benchmark.common.files import locked
from benchmark.errors import UsageError
from benchmark.planning.cell import Cell, version_of
from benchmark.planning.model_specs import shipped_configs
from benchmark.registry.revisions import SCORER_VERSION, code_digest


def refresh_board(out: Path, planned: Iterable[Cell] = (), pictures: bool = True) -> Board:
    with locked(out, "refresh"):  # else a slower run could write an older view over a newer one
        records = Store(out).load()
        return write_board(out, records, stale_keys(records, planned), pictures)


def stale_keys(records: Sequence[Record], planned: Iterable[Cell] = ()) -> set[str]:
    keys = {cell.slot: cell.key for cell in planned}
    current_code = functools.cache(_current_code)
    recipes = shipped_configs()
    stale = set()
    for record in records:
        if record.slot in keys:
            outdated = record.key != keys[record.slot]
        else:
            code = current_code(record.source, record.budget, bool(record.trials))
            outdated = record.scorer_version != SCORER_VERSION or code not in (None, record.code_digest)
            if record.model in recipes and not record.variant:
                outdated |= record.overrides != recipes[record.model].overrides
        if outdated and record.data:
            stale.add(record.key)

    # A dataset's current text, and a row's current version, are those of this run's cells or else of the newest result.
    scored = [record for record in records if record.data]
    scored.sort(key=lambda record: (keys.get(record.slot) == record.key, record.created))
    for place, version in ((_data_place, _data_digest), (_row_place, _row_version)):
        latest = {place(record): version(record) for record in scored if record.key not in stale}
        stale |= {record.key for record in scored if version(record) != latest.get(place(record))}

    current = {record.key for record in records} - stale
    return stale | {record.key for record in records if not current.issuperset(record.settings.get("part_keys", []))}


def _row_place(record: Record) -> tuple[object, ...]:
    return record.name, record.budget, record.context, *_data_place(record)


def _row_version(record: Record) -> str | None:
    return version_of(record.key)


def _data_digest(record: Record) -> str | None:
    return record.data.digest if record.data else None


def _data_place(record: Record) -> tuple[object, ...]:
    return record.dataset, record.split, record.tokenizer, record.budget == "smoke"


def _current_code(source: str, budget: str, tuned: bool) -> str | None:
    """None for a plug-in that is not on this machine: nothing is known against its result."""
    try:
        return code_digest(source, budget, tuned) if budget in (*BUDGETS, RECIPE) else None
    except (OSError, UsageError):
        return None
