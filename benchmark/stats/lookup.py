"""Finds rows by the names that users type."""

import re
from collections.abc import Collection, Sequence
from itertools import product

from benchmark.common.formatting import suggestion
from benchmark.errors import BoardError
from benchmark.records.record import Record
from benchmark.stats.comparison import Comparison, compare_pair
from benchmark.stats.ranking import gather_rows
from benchmark.stats.rows import Row

FILTERS = ("dataset", "split", "tokenizer", "budget", "context")


def find_row(records: Sequence[Record], name: str, **filters: str | None) -> list[Record]:
    """The seeds of the one row called `name`: `model`, `model[variant]`, or either with `@seed`."""
    rows = _rows_called(records, name, (), filters)
    rows = [row for row in rows if row.first.status != "unavailable"] or rows
    rows = [row for row in rows if not _is_replaced(row, rows)]
    if flags := [f"--{field} ({' or '.join(values)})" for field, values in _differences(rows).items()]:
        raise BoardError(f"{name} has {len(rows)} rows. Choose one with {' and '.join(flags)}.")
    if len(rows) > 1:
        raise BoardError(f"The seeds of {name} ran on different data or scorers. Run it again, or pick {name}@SEED.")
    return rows[0].records


def compare(a: Sequence[Record], b: Sequence[Record]) -> Comparison:
    """Each side is the seeds of one row. Raises BoardError for rows that cannot be compared."""
    sides = [[row for _, row in gather_rows(records)] for records in (a, b)]
    if any(len(rows) != 1 for rows in sides):
        raise BoardError("Each side of a comparison is the seeds of exactly one row. `find_row` gives those.")
    return compare_pair(sides[0][0], sides[1][0])


def compare_rows(
    records: Sequence[Record], a: str, b: str, stale: Collection[str] = (), **filters: str | None
) -> list[Comparison]:
    """A comparison for every table in which both names have a current score."""
    rows_a, rows_b = (_rows_called(records, name, stale, filters) for name in (a, b))
    pairs = [(x, y) for x, y in product(rows_a, rows_b) if not (_is_replaced(x, rows_a) and _is_replaced(y, rows_b))]
    # Rows of different tokenizers are compared only when no table holds both.
    pairs = [pair for pair in pairs if not _differences(pair)] or sorted(pairs, key=lambda p: len(_differences(p)))
    comparisons, refusals = [], []
    for ours, theirs in pairs:
        try:
            comparisons.append(compare_pair(ours, theirs))
        except BoardError as error:
            refusals.append(error)
    if not comparisons:
        raise refusals[0]
    return comparisons


def _rows_called(
    records: Sequence[Record], name: str, stale: Collection[str], filters: dict[str, str | None]
) -> list[Row]:
    if not records:
        raise BoardError("There are no results here yet. Make some with `run`, or name their folder with --out.")
    if unknown := sorted(set(filters) - set(FILTERS)):
        raise BoardError(f"Rows cannot be filtered by {unknown[0]}. Choose from {', '.join(FILTERS)}.")
    seed = None
    if all(record.name != name for record in records) and (match := re.fullmatch(r"(.+)@(\d+)", name)):
        name, seed = match[1], int(match[2])
    found = [record for record in records if name in (record.name, record.model)]
    found = found or [record for record in records if name == record.source and not record.control]
    if not found:
        names = sorted({known for record in records for known in (record.name, record.model)})
        raise BoardError(f"No row is called {name}. {suggestion(name, names)}")
    for field, wanted in (*filters.items(), ("seed", seed)):
        present = sorted({getattr(record, field) for record in found})
        found = [record for record in found if _matches(record, field, wanted)]
        if not found:
            raise BoardError(
                f"{name} has no result with {field} {wanted}, only with {', '.join(map(str, present))}. "
                "Choose from those, or run it first."
            )
    exact = [record for record in found if record.name == name]
    found = exact or [record for record in found if not record.variant] or found
    if len(names := sorted({record.name for record in found})) > 1:
        raise BoardError(f"{name} could be {' or '.join(names)}. Give the whole name, in quotes.")
    return [row for _, row in gather_rows(found, stale, others=records)]


def _matches(record: Record, field: str, wanted: object) -> bool:
    return wanted in (None, getattr(record, field)) or ((field, wanted) == ("split", "strict") and _was_strict(record))


def _was_strict(record: Record) -> bool:
    """Whether version 0.1 stored it as strict. Programs of that time still ask for it so."""
    return record.split_id == "strict" != record.split and not record.pplboard_version


def _is_replaced(row: Row, rows: Sequence[Row]) -> bool:
    """Whether it stood in for the strict split, and the same model has since run on today's."""
    if not (_was_strict(row.first) or (row.first.data and row.first.data.fallback_reason)):
        return False
    strict = [other for other in rows if other.first.split == "strict" and other.first.data]
    return any(list(_differences([row, other])) == ["split"] for other in strict)


def _differences(rows: Sequence[Row]) -> dict[str, list[str]]:
    values = {field: sorted({getattr(row.first, field) for row in rows}) for field in FILTERS}
    return {field: found for field, found in values.items() if len(found) > 1}
