"""Rewrites the board from the store, marking the results that code or data have outdated."""

import functools
from collections.abc import Iterable, Sequence
from pathlib import Path

from .budgets import BUDGETS, RECIPE
from .cell import Cell
from .errors import UsageError
from .leaderboards.board import Board, write_board
from .leaderboards.files import locked
from .leaderboards.record import Record
from .leaderboards.store import Store
from .registry import SCORER_VERSION, code_digest


def refresh_board(out: Path, planned: Iterable[Cell] = (), pictures: bool = True) -> Board:
    with locked(out, "refresh"):  # else a slower run could write an older view over a newer one
        records = Store(out).load()
        return write_board(out, records, stale_keys(records, planned), pictures)


def stale_keys(records: Sequence[Record], planned: Iterable[Cell] = ()) -> set[str]:
    keys = {cell.slot: cell.key for cell in planned}
    current_code = functools.cache(_current_code)
    stale = set()
    for record in records:
        if record.slot in keys:
            outdated = record.key != keys[record.slot]
        else:
            code = current_code(record.source, record.budget, bool(record.trials))
            outdated = record.scorer_version != SCORER_VERSION or code not in (None, record.code_digest)
        if outdated and record.data:
            stale.add(record.key)

    # A dataset's current text is that of this run's cells, or else that of its newest result.
    scored = [record for record in records if record.data and record.kind != "pretrained"]
    by_recency = sorted(scored, key=lambda record: (keys.get(record.slot) == record.key, record.created))
    current_data = {_data_place(record): record.data and record.data.digest for record in by_recency}
    stale |= {
        record.key for record in scored if record.data and record.data.digest != current_data[_data_place(record)]
    }

    current = {record.key for record in records} - stale
    return stale | {record.key for record in records if not current.issuperset(record.settings.get("part_keys", []))}


def _data_place(record: Record) -> tuple[str, str, str, bool]:
    return record.dataset, record.split, record.tokenizer, record.budget == "smoke"


def _current_code(source: str, budget: str, tuned: bool) -> str | None:
    """None for a plug-in that is not on this machine: nothing is known against its result."""
    try:
        return code_digest(source, budget, tuned) if budget in (*BUDGETS, RECIPE) else None
    except (OSError, UsageError):
        return None
