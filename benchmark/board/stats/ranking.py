"""Sorts records into tables whose rows can be compared, and ranks them."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from benchmark.board.record import DataInfo, Record
from benchmark.board.stats.comparison import BETTER, Comparison, compare_pair
from benchmark.board.stats.intervals import Interval
from benchmark.board.stats.rows import Measure, Row
from benchmark.common.files import digest, file_stem
from benchmark.errors import BoardError

BUDGET_ORDER = ("full", "long", "quick", "recipe", "smoke")
GROUP_ORDER = ("main", "adaptive", "pretrained")
ANY_TOKENIZER = ""


class TableKey(NamedTuple):
    dataset: str
    split: str
    tokenizer: str
    budget: str
    context: str
    digest: str  # of the tokens, or of the text in a table across tokenizers
    scorer_version: int
    group: str = "main"

    @property
    def name(self) -> tuple[str, ...]:
        """The part that the user chose, which even a failed cell knows."""
        return self.dataset, self.split, self.tokenizer, self.budget, self.context


@dataclass
class Entry:
    """A row in one table. A lossless row stands in two, with a rank in each."""

    row: Row
    rank: int | None = None
    interval: Interval | None = None
    withheld: list[str] = field(default_factory=list)


@dataclass
class Table:
    key: TableKey
    rows: list[Row]
    twinned: bool = False  # another table has the same name, with other data or another scorer

    @property
    def per(self) -> Measure:
        return "bytes" if self.key.tokenizer == ANY_TOKENIZER else "tokens"

    @property
    def is_home(self) -> bool:
        """Every row has one home table. The table across tokenizers repeats rows of others."""
        return self.per == "tokens" or self.key.group == "pretrained"

    @property
    def data(self) -> DataInfo | None:
        return next((row.first.data for row in self.rows if row.first.data), None)

    @property
    def title(self) -> str:
        key = self.key
        parts = [f"{key.dataset} (a slice)" if key.budget == "smoke" else key.dataset, f"{key.split} split"]
        parts += [f"{key.tokenizer} tokens" if key.tokenizer else "bits per byte", f"{key.budget} budget"]
        parts += [f"{key.context} context"] * (key.context != "document")
        parts += [f"{key.group} models"] * (key.group != "main")
        parts += [f"data {key.digest[:8]}, scorer {key.scorer_version}"] * self.twinned
        return ", ".join(parts)

    @property
    def stem(self) -> str:
        key = self.key
        parts = [key.dataset, key.split, key.tokenizer or "bytes", key.budget, key.context]
        parts += [key.group] * (key.group != "main")
        stem = file_stem(*parts)
        return stem if stem == "_".join(parts) and not self.twinned else f"{stem}_{digest(key)[:8]}"

    def label(self, row: Row) -> str:
        return row.name if self.is_home else f"{row.name} ({row.first.tokenizer})"

    @cached_property
    def entries(self) -> list[Entry]:
        """Best first. A rank is one more than the number of rows that are clearly better."""
        entries = [Entry(row) for row in sorted(self.rows, key=self._order)]
        for entry in entries:
            if self.loss(entry.row) is not None:
                entry.interval = entry.row.interval(self.per)
        ranked = [entry for entry in entries if self._rankable(entry.row)]
        for place, entry in enumerate(ranked):
            entry.rank = 1
            for above in ranked[:place]:
                if comparison := try_to_compare(above.row, entry.row):
                    entry.rank += comparison.verdict == BETTER
                    above.withheld += [reason for reason in comparison.withheld if reason not in above.withheld]
        return entries

    @property
    def ranked(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.rank]

    def loss(self, row: Row, side: str = "test") -> float | None:
        if self.per == "bytes" and not (row.runs and row.data.lossless):
            return None
        return row.loss(side, self.per)

    def headline(self) -> Comparison | None:
        """The best newcomer against the best baseline; without both, the best two rows."""
        rows = [entry.row for entry in self.ranked if not entry.row.zero_tokens]
        newcomers = [row for row in rows if not row.first.baseline and row.first.kind != "mixture"]
        baselines = [row for row in rows if row.first.baseline and row.first.kind != "mixture"]
        pair = [newcomers[0], baselines[0]] if newcomers and baselines else rows[:2]
        return try_to_compare(*pair) if len(pair) == 2 else None

    def _rankable(self, row: Row) -> bool:
        return not row.stale and self.loss(row) is not None

    def _order(self, row: Row) -> tuple[object, ...]:
        loss = self.loss(row)
        return loss is None, row.stale, math.inf if loss is None else loss, row.name, row.first.tokenizer


def try_to_compare(a: Row, b: Row) -> Comparison | None:
    try:
        return compare_pair(a, b)
    except BoardError:  # one odd record must not take the whole board down; `compare` gives the reason
        return None


def gather_rows(records: Iterable[Record], stale: Collection[str] = ()) -> list[tuple[TableKey, Row]]:
    records = sorted(records, key=lambda record: (record.status == "ok", record.created, record.slot))
    # A cell that failed may not know its data. It joins the newest table of its name.
    known = [_key(record) for record in records if record.status == "ok"]
    newest = {key.name: key for key in known}
    gathered: dict[tuple[TableKey, str], list[Record]] = defaultdict(list)
    for record in records:
        key = _key(record)
        match = newest.get(key.name) if record.status != "ok" else None
        if match and key.digest in ("", match.digest):
            key = match
        gathered[key, record.name].append(record)
    rows = [(key, Row(seeds, stale)) for (key, _), seeds in sorted(gathered.items(), key=lambda item: item[0])]
    return [(key._replace(group=row.group), row) for key, row in rows]


def build_tables(records: Iterable[Record], stale: Collection[str] = ()) -> list[Table]:
    members: dict[TableKey, list[Row]] = defaultdict(list)
    for key, row in sorted(gather_rows(records, stale), key=lambda pair: not pair[1].runs):
        if key.group != "pretrained":
            members[key].append(row)
        if key.group == "pretrained" or (row.runs and row.data.lossless):
            across = key._replace(tokenizer=ANY_TOKENIZER, digest=row.first.data.text_digest if row.first.data else "")
            if not row.runs:
                across = next(
                    (known for known in members if (known.name, known.group) == (across.name, key.group)), across
                )
            members[across].append(row)
    tables = [Table(key, members[key]) for key in sorted(members, key=_table_order)]
    titles = Counter(table.title for table in tables)
    return [replace(table, twinned=titles[table.title] > 1) for table in tables]


def _key(record: Record) -> TableKey:
    data = record.data.digest if record.data else ""
    return TableKey(
        record.dataset, record.split, record.tokenizer, record.budget, record.context, data, record.scorer_version
    )


def _table_order(key: TableKey) -> tuple[object, ...]:
    budget = BUDGET_ORDER.index(key.budget) if key.budget in BUDGET_ORDER else len(BUDGET_ORDER)
    tokenizer = key.tokenizer != "word", key.tokenizer == ANY_TOKENIZER, key.tokenizer
    return key.dataset, key.split != "strict", budget, key.context, tokenizer, GROUP_ORDER.index(key.group), key
