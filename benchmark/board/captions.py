"""The sentences and cells that several views share, as plain text."""

import math
import statistics
from collections.abc import Sequence

from benchmark.board.costs import COLUMNS, COSTS, SIZES
from benchmark.board.text_table import TextTable
from benchmark.common import formatting
from benchmark.common.formatting import NONE, counted
from benchmark.records import old_splits
from benchmark.records.record import Record, exp_or_inf
from benchmark.stats.comparison import BETTER, UNCLEAR, Comparison
from benchmark.stats.intervals import Interval
from benchmark.stats.ranking import MOST_PAIRED_ROWS, RankedRow, Table, dataset_label
from benchmark.stats.rows import Measure, Row
from benchmark.stats.treatment import timed_together, tuning_label

FACETS = {
    "frequency": "Frequency in train",
    "position": "Position in the document",
    "ngram": "N-gram seen in train",
    "recall": "Recall of a pair that train lacks",
    "time": "Time since the training cut",
}
SLICE = "A smoke run on a slice of each split: it shows that things run, and says nothing about the whole dataset."
GROUPS = {
    "control": "These rows add a cache or dynamic evaluation to a trained model, so they are ranked apart.",
    "adaptive": "These models learn from the text as they score it, so they are ranked apart.",
    "pretrained": "These models were trained on other text, which may hold this test set, so they are ranked apart.",
}
MEASURES = {"tokens": "perplexity", "bytes": "bits per byte"}
LONGEST_CAUSE = 400


def format_score(loss: float | None, per: Measure) -> str:
    return formatting.perplexity(loss) if per == "tokens" else formatting.bits(loss)


def format_interval(bounds: Interval | None, per: Measure) -> str:
    return f"{format_score(bounds.low, per)} to {format_score(bounds.high, per)}" if bounds else NONE


def table_name(record: Record) -> str:
    return f"{dataset_label(record)}, {record.split} split, {record.budget} budget"


def protocol(row: Row) -> str:
    rules = row.first.protocol
    parts = [f"{name} {rules[name]}" for name in ("window", "stride") if rules.get(name) is not None]
    if reset := rules.get("reset"):
        parts.append("never reset" if reset == "never" else f"reset each {reset}")
    return ", ".join(parts) or NONE


def width(row: Row) -> str:
    return NONE if row.width is None else str(row.width)


def cost(row: Row, field: str) -> str:
    shown = COLUMNS[field].show(row.mean(field))
    return f"over {shown}" if field == "train_flops" and row.first.uncounted_operations else shown


def paired_change(difference: float, bounds: Interval | None) -> str:
    """A change in perplexity, with its interval."""
    if not math.isfinite(difference):
        return NONE
    return formatting.change(difference) + (f" ({formatting.change_between(*bounds)})" if bounds else "")


def score_cells(loss: float | None, bounds: Interval | None) -> list[str]:
    return [formatting.perplexity(loss), format_interval(bounds, "tokens")]


def change_cells(difference: float | None, bounds: Interval | None) -> list[str]:
    change = formatting.change(difference) if difference is not None and math.isfinite(difference) else NONE
    return [change, formatting.change_between(*bounds) if bounds else NONE]


def verdict_sentence(pair: Comparison) -> str:
    a, b = pair.a.name, pair.b.name
    if a == b:
        a, b = (f"{row.name} ({_distinction(row, pair.per)})" for row in (pair.a, pair.b))
    if pair.is_slice:
        opening = f"There is no verdict on {a} against {b}: a smoke run is too short for one."
    elif pair.confounds:
        leader = a if pair.measured == BETTER else b
        opening = f"No win is claimed: {leader} scores better, but {'; '.join(pair.confounds)}. So this is not settled."
    elif pair.verdict == UNCLEAR:
        opening = f"There is no clear difference between {a} and {b}."
    else:
        opening = f"{a} is {pair.verdict} than {b}."
    if not math.isfinite(pair.difference):
        zeros = (f"{row.name} gave {_zero_share(row)} probability zero." for row in (pair.a, pair.b) if row.zero_tokens)
        return " ".join([opening, *zeros])
    scale, unit = (1.0, "nats per token") if pair.per == "tokens" else (1 / math.log(2), "bits per byte")
    sentence = f"{opening} The paired difference is {pair.difference * scale:+.4f} {unit}"
    if pair.interval:
        units = counted(len(pair.a.unit_sizes(pair.per)), pair.a.scores()[0].unit)
        low, high = (end * scale for end in pair.interval)
        sentence += f" (95% interval {low:+.4f} to {high:+.4f}, over {units})"
    if pair.per == "tokens":
        sentence += f", or {formatting.change(pair.difference)} in perplexity"
    return f"{sentence}."


def to_score(loss: float, per: Measure) -> float:
    """A loss in nats as a table shows it: perplexity, or bits per byte."""
    return exp_or_inf(loss) if per == "tokens" else loss / math.log(2)


def seed_spread(row: Row, per: Measure) -> float | None:
    """The standard deviation between seeds, of perplexity or of bits per byte."""
    values = [to_score(loss, per) for loss in row.seed_losses(per=per)]
    return statistics.stdev(values) if len(values) > 1 and max(values) < 1e100 else None


def scoring_speed(row: Row) -> float | None:
    seconds = sum(part.seconds for part in row.scores())
    return sum(part.tokens for part in row.scores()) / seconds if seconds else None


def rank_label(entry: RankedRow) -> str:
    """The rank, or why there is none."""
    if entry.rank:
        return str(entry.rank)
    if entry.row.stale:
        return "stale"
    return NONE if entry.row.status == "ok" else entry.row.status


def marked_name(table: Table, row: Row) -> str:
    marks = ["published run"] if row.published else []
    if row.first.outside_data and row.group != "pretrained":
        marks.append("outside data")
    return f"{table.label(row)} ({', '.join(marks)})" if marks else table.label(row)


def quality_table(table: Table) -> TextTable:
    measure = "perplexity" if table.per == "tokens" else "bits/byte"
    header = ["Rank", "Model", f"Valid {measure}", f"Test {measure}", "95% interval", "Seeds"]
    header += ["Bits/token", "Bits/byte", "Per word"]
    lines = []
    for entry in table.entries:
        row = entry.row
        seeds = str(len(row.runs)) if row.runs and row.seeded else NONE
        if (spread := seed_spread(row, table.per)) is not None:
            seeds += f" (sd {spread:.2g})" if spread < 10 else f" (sd {formatting.count(spread)})"
        scores = [format_score(table.loss(row, side), table.per) for side in ("valid", "test")]
        scores.append(format_interval(row.interval(table.per), table.per))
        bits = [formatting.bits(row.loss(per=per)) if table.per == "tokens" else NONE for per in ("tokens", "bytes")]
        per_word = formatting.perplexity(row.loss(per="words"))
        lines.append([rank_label(entry), marked_name(table, row), *scores, seeds, *bits, per_word])
    return TextTable(header, "rlrrrrrrr", lines).without_empty_columns()


def size_table(rows: Sequence[Row]) -> TextTable:
    lines = [[row.name, width(row), *(cost(row, field) for field in SIZES)] for row in rows]
    return TextTable.of_numbers(["Model", "Width", *(column.heading for column in SIZES.values())], lines)


def cost_table(rows: Sequence[Row]) -> TextTable:
    lines = [[row.name, *(cost(row, field) for field in COSTS), formatting.count(scoring_speed(row))] for row in rows]
    return TextTable.of_numbers(["Model", *(column.heading for column in COSTS.values()), "Scored tokens/s"], lines)


def cost_remarks(rows: Sequence[Row]) -> list[str]:
    remarks = [
        f"The FLOPs of {row.name} leave out {', '.join(row.first.uncounted_operations)}, which torch cannot count."
        for row in rows
        if row.first.uncounted_operations
    ]
    if not timed_together(rows):
        remarks.append("These times and speeds were not all taken in one run on one device, so do not compare them.")
    return remarks


def conditions_table(table: Table) -> TextTable:
    """Rows that ran alike share a line."""
    alike: dict[tuple[str, ...], list[str]] = {}
    for row in scored_rows(table):
        machines = sorted({", ".join(filter(None, (run.hardware, run.precision))) for run in row.runs})
        alike.setdefault((protocol(row), tuning_label(row), "; ".join(machines)), []).append(row.name)
    lines = [[", ".join(names), *conditions] for conditions, names in alike.items()]
    return TextTable(["Model", "Context", "Tuning", "Hardware"], "llll", lines).without_empty_columns()


def across_datasets(tables: Sequence[Table]) -> dict[str, list[Table]]:
    """The tables of each budget and context, under a title: a study's first, and then the widest group."""
    groups: dict[str, list[Table]] = {}
    for table in tables:
        key = table.key
        if table.per == "tokens" and key.group == "main":
            slices = ", on slices" if table.budget.is_slice else ""
            context = "" if key.context == "document" else f", {key.context} context"
            groups.setdefault(f"{key.budget} budget{slices}{context}", []).append(table)
    return dict(sorted(groups.items(), key=lambda item: (item[1][0].key.budget != "study", -len(item[1]), item[0])))


def dataset_heading(table: Table) -> str:
    key = table.key
    tokenizer = "" if key.tokenizer == "word" else f", {key.tokenizer}"
    data = f", {key.digest[:8]}" if table.shares_title else ""
    return f"{key.dataset} ({key.split}{tokenizer}{data})"


def table_remarks(table: Table) -> list[str]:
    """What a reader must know before the numbers."""
    remarks = [SLICE] if table.budget.is_slice else []
    if table.key.group in GROUPS:
        remarks.append(GROUPS[table.key.group])
    if table.key.split in old_splits.REMARKS:
        remarks.append(old_splits.REMARKS[table.key.split])
    if table.shares_title:
        remarks.append("Another table has this name but other data or another scorer. The two cannot be compared.")
    if len(table.ranked) > MOST_PAIRED_ROWS:
        remarks.append("This table is too long to test every pair, so ranks are approximate. `compare` tests any pair.")
    if table.data and table.data.fallback_reason:
        remarks.append(f"No strict split could be made: {table.data.fallback_reason}")
    return remarks


def data_sentence(table: Table) -> str:
    data, scored = table.data, scored_rows(table)
    sentences = []
    if data and table.per == "tokens":
        if sides := [f"{side} {data.tokens[side]:,}" for side in ("train", "valid", "test") if side in data.tokens]:
            sentences.append(f"Tokens: {', '.join(sides)}.")
        sentences.append(f"Vocabulary {data.vocab_size:,}; {data.unknown_rate:.2%} of test tokens are unknown.")
    if scored and (units := len(scored[0].unit_sizes(table.per))) > 1:
        unit = scored[0].scores()[0].unit
        sentence = f"Intervals are over {units:,} {unit}"
        if unit == "blocks":
            documents = scored[0].data.documents.get("test")
            source = counted(documents, "documents") if documents else "a few documents"
            sentence += f" of {source}, so they apply to that text only"
        sentences.append(f"{sentence}.")
    if any(row.seeded and len(row.runs) == 1 for row in scored):
        sentences.append("The interval of a row with one seed is of that checkpoint only.")
    return " ".join(sentences)


def row_remarks(entry: RankedRow, with_notes: bool) -> list[str]:
    """What changes the meaning of a row's numbers, or explains why it has none."""
    row = entry.row
    remarks = []
    for record in row.unfinished:
        seed = f"seed {record.seed} " if row.runs else ""
        cause = formatting.shorten(record.cause or "no cause recorded", LONGEST_CAUSE)
        remarks.append(f"{seed}{record.status}: {cause}")
    if row.stale:
        remarks.append("stale: its code, settings or data have changed since, so it has no rank until it is run again")
    if row.left_out:
        remarks.append(f"outdated seeds are left out: {', '.join(str(record.seed) for record in row.left_out)}")
    if row.zero_tokens:
        remarks.append(f"infinite, since it gave {_zero_share(row)} probability zero")
    if row.runs and row.group == "pretrained" and not row.data.lossless:
        remarks.append("its tokenizer does not give this text back exactly, so it has no bits per byte")
    if entry.confound:
        remarks.append(f"not all of its leads are settled, since {entry.confound}")
    remarks += row.warnings
    if row.first.outside_data:
        remarks.append(f"outside data: {row.first.outside_data}")
    if with_notes and row.first.control and len(row.runs) > 1:  # fitted for each seed, to much the same settings
        remarks += [f"{note} (seed {row.runs[0].seed})" for note in row.runs[0].notes]
    elif with_notes:
        remarks += [note for record in row.runs for note in record.notes]
    return list(dict.fromkeys(remarks))


def remarks_by_row(table: Table, with_notes: bool) -> list[str]:
    """A line for each remark, after the names of the rows that it applies to."""
    names: dict[str, list[str]] = {}
    for entry in table.entries:
        for remark in row_remarks(entry, with_notes):
            names.setdefault(remark, []).append(table.label(entry.row))
    return [f"{', '.join(rows)}: {remark}" for remark, rows in names.items()]


def scored_rows(table: Table) -> list[Row]:
    return [entry.row for entry in table.entries if entry.row.runs]


def _zero_share(row: Row) -> str:
    return f"{counted(row.zero_tokens, 'test tokens')} ({100 * row.zero_tokens / row.scores()[0].tokens:.3g}%)"


def _distinction(row: Row, per: Measure) -> str:
    return row.first.tokenizer if per == "bytes" else f"seed {', '.join(str(record.seed) for record in row.runs)}"
