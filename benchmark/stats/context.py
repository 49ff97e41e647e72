"""Context curves: the same trained models on the same test tokens, given more and more context."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from benchmark.records.record import Record
from benchmark.stats.comparison import difference_over_documents, paired_difference
from benchmark.stats.intervals import Difference
from benchmark.stats.ranking import Series, Table, gather_series
from benchmark.stats.rows import Row

_NEGLIGIBLE = 0.002  # nats


@dataclass
class Curve:
    """One row of the board at each length."""

    points: Series

    @property
    def first(self) -> Record:
        return next(iter(self.points.values())).first

    @property
    def scored(self) -> dict[int, Row]:
        return {length: row for length, row in self.points.items() if row.runs}

    @property
    def stale(self) -> bool:
        return any(row.stale for row in self.points.values())

    def change(self, length: int, since: int) -> Difference:
        """Both are the same weights, so the choice of documents is the only noise."""
        return difference_over_documents(self.points[length], self.points[since], "tokens")

    def against(self, other: "Curve", length: int) -> Difference | None:
        if other is self or length not in self.scored or length not in other.scored:
            return None
        return paired_difference(self.points[length], other.points[length], "tokens")

    @property
    def best_length(self) -> int:
        return min(self.scored, key=lambda length: self.points[length].loss() or math.inf)

    @property
    def used_length(self) -> int:
        """The shortest length that is not clearly worse than the best."""
        return next(length for length in self.scored if not self._is_clearly_worse(length))

    @property
    def harmful_length(self) -> int | None:
        """The worst of the lengths past the best, if it is clearly worse."""
        worse = [n for n in self.scored if n > self.best_length and self._is_clearly_worse(n)]
        return max(worse, key=lambda length: self.points[length].loss() or math.inf, default=None)

    def _is_clearly_worse(self, length: int) -> bool:
        difference, bounds = self.change(length, self.best_length)
        return difference > _NEGLIGIBLE and (bounds is None or bounds.low > 0)


@dataclass
class ContextCurves:
    table: Table  # says what data they are of
    curves: list[Curve]  # the first is set against the others

    @property
    def lengths(self) -> list[int]:
        return sorted({length for curve in self.curves for length in curve.points})


def context_curves(records: Iterable[Record], stale: Collection[str] = ()) -> list[ContextCurves]:
    """One for each table's data. The curves keep the order of the records."""
    found = gather_series(records, "context_length", stale)
    return [ContextCurves(table, [Curve(_of_same_weights(each, stale)) for each in series]) for table, series in found]


def _of_same_weights(points: Series, stale: Collection[str]) -> Series:
    """Commands may have scored other seeds at other lengths, or weights that have since been replaced."""
    points = {length: row for length, row in points.items() if not row.stale} or points
    scored = sorted((row for row in points.values() if row.runs), key=lambda row: row.first.created, reverse=True)
    shared = _weights(scored[0].runs) if scored else set()
    for row in scored:
        if common := shared & _weights(row.runs):
            shared = common
    kept = {}
    for length, row in points.items():
        if not row.runs:
            kept[length] = row  # it shows why there is no score
        elif runs := [run for run in row.runs if _weights([run]) <= shared]:
            kept[length] = Row(runs, stale)
    return kept


def _weights(records: Iterable[Record]) -> set[str]:
    """The keys of the trained cells that these records score."""
    return {key for record in records for key in record.input_keys}
