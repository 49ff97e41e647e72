"""A model's accuracy on associative recall, over its seeds."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean

from benchmark.records.record import Record
from benchmark.stats.ranking import Table, TableKey, gather_rows
from benchmark.stats.rows import Row

MUCH_LESS = 0.25  # of the mean accuracy; the seeds of a baseline lie closer than this


def recall_tables(records: Iterable[Record]) -> list[Table]:
    """One for each setting, with the rows that have a result; the best come first."""
    found: dict[TableKey, list[Row]] = defaultdict(list)
    for key, row in gather_rows(record for record in records if record.recall):
        found[key].append(row)
    return [Table(key, sorted(rows, key=lambda row: -fmean(accuracy(row).values()))) for key, rows in found.items()]


def recall_rows(records: Iterable[Record]) -> list[Row]:
    return [row for table in recall_tables(records) for row in table.rows]


def accuracy(row: Row) -> dict[int, float]:
    """By the number of pairs."""
    seeds = [run.recall for run in row.runs if run.recall]
    return {pairs: fmean(seed["accuracy"][at] for seed in seeds) for at, pairs in enumerate(seeds[0]["pairs"])}


def mean_accuracy(row: Row) -> float:
    return fmean(accuracy(row).values())


def shortfall(row: Row, other: Row) -> tuple[float, float] | None:
    """Their mean accuracies on the numbers of pairs that both took, if the first recalls much less."""
    ours, theirs = accuracy(row), accuracy(other)
    low, high = (fmean(side[pairs] for pairs in ours.keys() & theirs.keys()) for side in (ours, theirs))
    return (low, high) if high - low >= MUCH_LESS else None


def rank(row: Row, rows: Iterable[Row]) -> int:
    """One more than the number of rows that recall much more."""
    return 1 + sum(shortfall(row, other) is not None for other in rows)
