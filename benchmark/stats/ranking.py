"""Sorts records into tables whose rows can be compared, and ranks them."""

import bisect
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from benchmark.budgets import STUDY_DATASET, Budget
from benchmark.common.files import digest, file_stem
from benchmark.errors import BoardError
from benchmark.records.record import DataInfo, Place, Record
from benchmark.stats import treatment
from benchmark.stats.comparison import BETTER, Comparison, compare_pair, confounds
from benchmark.stats.intervals import moderated_seed_margin
from benchmark.stats.rows import Measure, Row

GROUP_ORDER = ("main", "control", "adaptive", "pretrained")
ANY_TOKENIZER = ""
Series = dict[int, Row]  # one model at each context length, or at each rung
MOST_PAIRED_ROWS = 40  # in a longer table, testing every pair would take too long
_MOST_MISSES = 4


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
    def place(self) -> Place:
        """The part that the user chose, which even a failed cell knows."""
        return Place(self.dataset, self.split, self.tokenizer, self.budget, self.context)


@dataclass
class RankedRow:
    """A row's place in one table. A lossless row is in two: by perplexity, and by bits per byte."""

    row: Row
    rank: int | None = None
    confound: str = ""  # an advantage that leaves one of its leads unsettled


@dataclass
class Table:
    key: TableKey
    rows: list[Row]
    shares_title: bool = False  # another table has this title, with other data or another scorer

    @property
    def budget(self) -> Budget:
        return self.rows[0].first.allowance

    @property
    def per(self) -> Measure:
        return "bytes" if self.key.tokenizer == ANY_TOKENIZER else "tokens"

    @property
    def is_primary(self) -> bool:
        """False for the table across tokenizers, which repeats the rows of other tables."""
        return self.per == "tokens" or self.key.group == "pretrained"

    @property
    def data(self) -> DataInfo | None:
        return next((row.first.data for row in self.rows if row.first.data), None)

    @property
    def title(self) -> str:
        key = self.key
        measure = f"{key.tokenizer} tokens" if key.tokenizer else "bits per byte"
        parts = [dataset_label(self.rows[0].first), f"{key.split} split", measure, f"{key.budget} budget"]
        if key.context != "document":
            parts.append(f"{key.context} context")
        if key.group != "main":
            parts.append("with a control" if key.group == "control" else f"{key.group} models")
        if self.shares_title:
            parts.append(f"data {key.digest[:8]}, scorer {key.scorer_version}")
        return ", ".join(parts)

    @property
    def stem(self) -> str:
        key = self.key
        parts = [key.dataset, key.split, key.tokenizer or "bytes", key.budget, key.context]
        if key.group != "main":
            parts.append(key.group)
        stem = file_stem(*parts)
        return stem if stem == "_".join(parts) and not self.shares_title else f"{stem}_{digest(key)[:8]}"

    def label(self, row: Row) -> str:
        return row.name if self.is_primary else f"{row.name} ({row.first.tokenizer})"

    @cached_property
    def entries(self) -> list[RankedRow]:
        """Best first. A rank is one more than the rows that are clearly better, raised so that ranks never fall."""
        entries = [RankedRow(row) for row in sorted(self.rows, key=self._order)]
        ranked = [entry for entry in entries if not entry.row.stale and self.loss(entry.row) is not None]
        find_better = _better_in_pairs if len(ranked) <= MOST_PAIRED_ROWS else _better_in_long_table
        rank = 1
        for entry, better in zip(ranked, find_better(ranked), strict=True):
            ranks_of_better = [other.rank or 0 for other in better]
            entry.rank = rank = max(rank, len(better) + 1, max(ranks_of_better, default=0) + 1)
        return entries

    @cached_property
    def ranked(self) -> list[RankedRow]:
        return [entry for entry in self.entries if entry.rank]

    def loss(self, row: Row, side: str = "test") -> float | None:
        return row.loss(side, self.per)

    def headline(self) -> Comparison | None:
        """The best plug-in against the best baseline; without both, the best two models. All are chosen on valid."""
        models = self.best_of_each_model()
        plugins = [row for row in models if not row.first.baseline]
        baselines = [row for row in models if row.first.baseline]
        for pair in (plugins[:1] + baselines[:1], models[:2], self._by_valid()[:2]):
            if len(pair) == 2:
                return try_to_compare(*pair)
        return None

    def best_of_each_model(self) -> list[Row]:
        """Best on valid first."""
        best: dict[object, Row] = {}
        for row in self._by_valid():
            if row.is_architecture:
                best.setdefault(row.design, row)
        return list(best.values())

    def _by_valid(self) -> list[Row]:
        def order(row: Row) -> tuple[float, str, str]:
            loss = self.loss(row, "valid")
            return math.inf if loss is None else loss, row.name, row.first.tokenizer

        rows = [row for row in self.rows if not row.stale and self.loss(row) is not None and not row.zero_tokens]
        return sorted(rows, key=order)

    def _order(self, row: Row) -> tuple[object, ...]:
        loss = self.loss(row)
        return loss is None, row.stale, math.inf if loss is None else loss, row.name, row.first.tokenizer


def _better_in_pairs(ranked: list[RankedRow]) -> Iterator[list[RankedRow]]:
    """For each row in turn, those above it that are clearly better."""
    for position, entry in enumerate(ranked):
        better = []
        for above in ranked[:position]:
            pair = try_to_compare(above.row, entry.row)
            if pair and pair.confounds:
                above.confound = above.confound or pair.confounds[0]
            elif pair and pair.measured == BETTER:  # not `verdict`, which a slice lacks: it is still ranked
                better.append(above)
        yield better


def _better_in_long_table(ranked: list[RankedRow]) -> Iterator[list[RankedRow]]:
    """The same with a few paired tests a row: what scores clearly better than one row does so for all below it."""
    waiting: list[RankedRow] = []  # not yet clearly ahead of any row; the likeliest to be so come first
    ahead: dict[object, list[RankedRow]] = defaultdict(list)  # the others, by how they were treated
    for entry in ranked:
        misses = 0
        while misses < min(len(waiting), _MOST_MISSES):
            pair = try_to_compare(waiting[misses].row, entry.row)
            if pair and pair.measured == BETTER:
                ahead[treatment.profile(pair.a)].append(waiting.pop(misses))
            else:
                misses += 1
        better = []
        for alike in ahead.values():
            # Any finite score is better than an infinite one, however it was reached.
            if entry.row.zero_tokens or not confounds(alike[0].row, entry.row):
                better += alike
            else:
                for above in alike:
                    above.confound = above.confound or confounds(above.row, entry.row)[0]
        yield better
        bisect.insort(waiting, entry, key=_loss_with_seed_noise)


def _loss_with_seed_noise(entry: RankedRow) -> float:
    row = entry.row
    if row.zero_tokens:
        return math.inf
    losses = row.seed_losses(per="bytes") or row.seed_losses()  # bytes compare across tokenizers
    return sum(losses) / len(losses) + moderated_seed_margin([losses] if row.seeded else [])


def dataset_label(record: Record) -> str:
    return f"{record.dataset} (a slice)" if record.allowance.is_slice else record.dataset


def try_to_compare(a: Row, b: Row) -> Comparison | None:
    try:
        return compare_pair(a, b)
    except BoardError:  # one odd record must not take the whole board down; `compare` gives the reason
        return None


def gather_rows(
    records: Iterable[Record], stale: Collection[str] = (), others: Sequence[Record] = ()
) -> list[tuple[TableKey, Row]]:
    """`others` are the rest of the board's records, which hold the rows' sweeps, components and context curves."""
    records = sorted(records, key=lambda record: (record.status == "ok", record.created, record.slot))
    # A cell that failed may not know its data. It joins the newest table of its name.
    known = [_key(record) for record in records if record.status == "ok"]
    newest = {key.place: key for key in known}
    gathered: dict[tuple[TableKey, str], list[Record]] = defaultdict(list)
    for record in records:
        key = _key(record)
        match = newest.get(key.place) if record.status != "ok" else None
        if match and key.digest in ("", match.digest):
            key = match
        gathered[key, record.name].append(record)
    variants = defaultdict(set)
    points = defaultdict(list)  # by the key of the trained cell
    for record in others:
        if record.context_length and record.input_keys and record.status == "ok" and record.key not in stale:
            points[record.input_keys[0]].append(record)
    for record in (*records, *(other for other in others if other.in_tables)):
        variants[_sweep(record)].add(record.variant)
    rows = [
        (key, Row(seeds, stale, sweep_size=len(variants[_sweep(seeds[-1])])))
        for (key, _), seeds in sorted(gathered.items(), key=lambda item: item[0])
    ]
    by_key = {record.key: record for record in (*others, *records)}
    for _, row in rows:
        if row.first.kind == "mixture":
            row.components = [by_key.get(key, row.first) for key in row.first.input_keys] or row.components
        own = [point for run in row.runs for point in points[run.key]]
        for length in {point.context_length for point in own}:
            row.at_length[length] = Row([point for point in own if point.context_length == length])
    return [(key._replace(group=row.group), row) for key, row in rows]


def gather_series(
    records: Iterable[Record], along: str, stale: Collection[str] = ()
) -> list[tuple[Table, list[Series]]]:
    """For each table's data: each model's rows by `context_length` or by `rung`, in the order of the records."""
    records = [record for record in records if getattr(record, along)]
    names = list(dict.fromkeys(record.name for record in records))
    found: dict[TableKey, dict[str, Series]] = defaultdict(lambda: defaultdict(dict))
    for step in sorted({getattr(record, along) for record in records}):
        for key, row in gather_rows([record for record in records if getattr(record, along) == step], stale):
            found[key][row.name][step] = row
    tables = [Table(key, [row for series in found[key].values() for row in series.values()]) for key in found]
    tables.sort(key=_table_order)
    return [(table, [found[table.key][name] for name in names if name in found[table.key]]) for table in tables]


def build_tables(records: Sequence[Record], stale: Collection[str] = ()) -> list[Table]:
    rows = gather_rows([record for record in records if record.in_tables], stale, records)
    members: dict[TableKey, list[Row]] = defaultdict(list)
    for key, row in sorted(rows, key=lambda pair: not pair[1].runs):
        if row.control and key.group == "main":  # or they would take all the first places
            key = key._replace(group="control")
        if key.group != "pretrained":
            members[key].append(row)
        if key.group == "pretrained" or row.lossless:
            across = key._replace(tokenizer=ANY_TOKENIZER, digest=row.first.data.text_digest if row.first.data else "")
            if not row.runs:  # its text is unknown, so it joins the table of the same name
                across = next((old for old in members if (old.place, old.group) == (across.place, key.group)), across)
            members[across].append(row)
    tables = sorted((Table(key, rows) for key, rows in members.items()), key=_table_order)
    titles = Counter(table.title for table in tables)
    return [replace(table, shares_title=titles[table.title] > 1) for table in tables]


def _key(record: Record) -> TableKey:
    data = record.data.digest if record.data else ""
    return TableKey(*record.place, data, record.scorer_version)


def _sweep(record: Record) -> tuple[object, ...]:
    """What the rows of one sweep share. A row that the harness tuned lends no trials to an untuned one."""
    searched = bool(record.tuning) and not record.tuning.get("shipped")
    return record.place, record.model, record.trials, searched


def _table_order(table: Table) -> tuple[object, ...]:
    key = table.key
    budget = table.budget.is_slice, -table.budget.parameters  # the largest first, then recipes, then slices
    tokenizer = key.tokenizer != "word", key.tokenizer == ANY_TOKENIZER, key.tokenizer
    data = key.dataset != STUDY_DATASET, key.dataset, key.split != "strict"
    return data, budget, key.context, tokenizer, GROUP_ORDER.index(key.group), key
