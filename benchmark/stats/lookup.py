"""Finds rows by the names that users type."""

import re
from collections.abc import Collection, Sequence
from itertools import product

from benchmark.common.formatting import suggestion
from benchmark.datamodules.request import tokenizer_name
from benchmark.errors import BoardError
from benchmark.records.record import Place, Record
from benchmark.stats.comparison import Comparison, compare_pair
from benchmark.stats.ranking import gather_rows
from benchmark.stats.rows import Row

FILTERS = Place._fields


def find_row(records: Sequence[Record], name: str, **filters: str | None) -> list[Record]:
    """The seeds of the one row called `name`: `model`, `model[variant]`, or either with `@seed`."""
    rows = _rows_called(records, name, (), filters)
    rows = [row for row in rows if row.first.status != "unavailable"] or rows
    if flags := [f"--{field} ({' or '.join(values)})" for field, values in _differences(rows).items()]:
        raise BoardError(f"{name} has {len(rows)} rows. Choose one with {' and '.join(flags)}.")
    if len(rows) > 1:
        raise BoardError(f"The seeds of {name} ran on different data or scorers. Run it again, or pick {name}@SEED.")
    return rows[0].records


def compare_rows(
    records: Sequence[Record], a: str, b: str, stale: Collection[str] = (), **filters: str | None
) -> list[Comparison]:
    """A comparison for every table in which both names have a current score."""
    rows_a, rows_b = (_rows_called(records, name, stale, filters) for name in (a, b))
    pairs = sorted(product(rows_a, rows_b), key=lambda pair: len(_differences(pair)))
    # Rows of different tokenizers are compared only when no table holds both.
    pairs = [pair for pair in pairs if not _differences(pair)] or pairs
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
    others, records = records, [record for record in records if record.in_tables]
    if not records:
        raise BoardError("There are no results here yet. Make some with `run`, or name their folder with --out.")
    if unknown := sorted(set(filters) - set(FILTERS)):
        raise BoardError(f"Rows cannot be filtered by {unknown[0]}. Choose from {', '.join(FILTERS)}.")
    if tokenizer := filters.get("tokenizer"):
        filters = filters | {"tokenizer": tokenizer_name(tokenizer)}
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
        found = [record for record in found if wanted in (None, getattr(record, field))]
        if not found:
            raise BoardError(
                f"{name} has no result with {field} {wanted}, only with {', '.join(map(str, present))}. "
                "Choose from those, or run it first."
            )
    exact = [record for record in found if record.name == name]
    found = exact or [record for record in found if not record.variant] or found
    if len(names := sorted({record.name for record in found})) > 1:
        raise BoardError(f"{name} could be {' or '.join(names)}. Give the whole name, in quotes.")
    return [row for _, row in gather_rows(found, stale, others=others)]


def _differences(rows: Sequence[Row]) -> dict[str, list[str]]:
    values = {field: sorted({getattr(row.first, field) for row in rows}) for field in FILTERS}
    return {field: found for field, found in values.items() if len(found) > 1}
