"""The output of `compare`."""

import math
from collections.abc import Callable
from pathlib import Path

from benchmark.board.stats.comparison import Comparison
from benchmark.board.stats.rows import Row
from benchmark.board.views import captions
from benchmark.board.views.charts import breakdown_chart
from benchmark.board.views.text_table import TextTable, bullets, markdown
from benchmark.common.formatting import NONE


def format_comparison(pair: Comparison) -> str:
    """Markdown that also reads well as it is."""
    first = pair.a.first
    tokens = f", {first.tokenizer} tokens" if pair.per == "tokens" else ""
    blocks = [
        "## " + markdown(f"{pair.a.name} against {pair.b.name}: {pair.verdict}"),
        markdown(f"On {captions.table_name(first)}{tokens}, {first.context} context."),
        markdown(captions.verdict_sentence(pair)),
        _side_by_side(pair).as_markdown(),
    ]
    if notes := [f"Warning: {warning}" for warning in pair.warnings()] + pair.remarks():
        blocks.append(bullets(notes))
    if pair.breakdown():
        blocks.append(markdown(f"Where they differ; below zero, {pair.a.name} is ahead. These have no intervals."))
        blocks.append(_breakdown_table(pair).as_markdown())
    return "\n\n".join(blocks) + "\n"


def plot_breakdown(comparison: Comparison, path: Path) -> bool:
    """Draws where each row is ahead. False, and no file, when the rows share no breakdown."""
    chart = breakdown_chart(comparison)
    if chart:
        chart.save(Path(path))
    return chart is not None


def _side_by_side(pair: Comparison) -> TextTable:
    def line(label: str, cell: Callable[[Row], str], ratio: float | None = None) -> list[str]:
        shown_ratio = "" if ratio is None else f"{ratio:,.2f}" if ratio >= 0.1 else f"{ratio:.2g}"
        return [label, cell(pair.a), cell(pair.b), shown_ratio]

    def score(side: str) -> list[str]:
        label = f"{side.title()} {captions.MEASURES[pair.per]}"
        return line(label, lambda row: captions.format_score(row.loss(side, pair.per), pair.per))

    def cost(label: str) -> list[str]:
        field, show = captions.COSTS[label]
        return line(label, lambda row: show(row.mean(field)), pair.ratio(field))

    lines = [score("valid"), score("test")]
    if pair.per == "bytes":
        lines.append(line("Tokenizer", lambda row: row.first.tokenizer))
    lines += [
        line("Seeds", lambda row: str(len(row.runs)) if row.seeded else "not needed"),
        *(cost(label) for label in captions.COSTS if label != "Size"),
        line("Tuning", captions.tuning),
        line("Outside data", lambda row: row.first.outside_data or "none"),
        line("Context", captions.protocol),
        line("Hardware", lambda row: row.first.hardware or NONE),
    ]
    return TextTable(["", pair.a.name, pair.b.name, "Ratio"], "lrrr", lines)


def _breakdown_table(pair: Comparison) -> TextTable:
    lines = []
    for facet, buckets in pair.breakdown().items():
        total = sum(tokens for _, tokens, _ in buckets)
        for index, (label, tokens, difference) in enumerate(buckets):
            name = "" if index else captions.FACETS.get(facet, facet)
            lines.append([name, label, f"{tokens / total:.1%}", f"{difference / math.log(2):+.3f}"])
    return TextTable(["By", "Bucket", "Tokens", "Bits per token"], "llrr", lines)
