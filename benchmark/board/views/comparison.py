"""The output of `compare`."""

import math
from pathlib import Path

from benchmark.board.stats.comparison import Comparison
from benchmark.board.views import text_table
from benchmark.board.views.captions import FACETS, protocol, tuning, verdict_sentence
from benchmark.board.views.charts import breakdown_chart
from benchmark.board.views.text_table import TextTable
from benchmark.common import formatting


def format_comparison(comparison: Comparison) -> str:
    """Markdown that also reads well as it is."""
    c, first = comparison, comparison.a.first
    place = f"{first.dataset}{' (a slice)' * (first.budget == 'smoke')}, {first.split} split, {first.budget} budget"
    place += f", {first.tokenizer} tokens" * (c.per == "tokens") + f", {first.context} context"
    blocks = [
        f"## {text_table.markdown(f'{c.a.name} against {c.b.name}: {c.verdict}')}",
        text_table.markdown(f"On {place}."),
    ]
    blocks += [text_table.markdown(verdict_sentence(c)), _side_by_side(c).as_markdown()]
    if notes := [f"Warning: {warning}" for warning in c.warnings()] + c.remarks():
        blocks.append("\n".join(f"- {text_table.markdown(note)}" for note in notes))
    if c.breakdown():
        blocks.append(
            text_table.markdown(f"Where they differ; below zero, {c.a.name} is ahead. These have no intervals.")
        )
        blocks.append(_breakdown_grid(c).as_markdown())
    return "\n\n".join(blocks) + "\n"


def plot_breakdown(comparison: Comparison, path: Path) -> bool:
    """Draws where each row is ahead. False, and no file, when the rows share no breakdown."""
    chart = breakdown_chart(comparison)
    if chart:
        chart.save(Path(path))
    return chart is not None


def _side_by_side(c: Comparison) -> TextTable:
    def line(label: str, cells: list[str], ratio: float | None = None) -> list[str]:
        return [label, *cells, "" if ratio is None else f"{ratio:,.2f}" if ratio >= 0.1 else f"{ratio:.2g}"]

    rows = (c.a, c.b)
    measure, show = ("perplexity", formatting.perplexity) if c.per == "tokens" else ("bits per byte", formatting.bits)
    lines = [
        line(f"{side.title()} {measure}", [show(row.loss(side, c.per)) for row in rows]) for side in ("valid", "test")
    ]
    lines += [line("Tokenizer", [row.first.tokenizer for row in rows])] * (c.per == "bytes")
    lines.append(line("Seeds", [str(len(row.runs)) if row.seeded else "not needed" for row in rows]))
    for label, field, form in (
        ("Parameters", "parameters", formatting.count),
        ("Without embeddings", "non_embedding_parameters", formatting.count),
        ("Tokens trained", "tokens_trained", formatting.count),
        ("Training time", "train_seconds", formatting.duration),
    ):
        lines.append(line(label, [form(row.mean(field)) for row in rows], c.ratio(field)))
    lines.append(line("Tuning", [tuning(row) for row in rows]))
    lines.append(line("Outside data", [row.first.outside_data or "none" for row in rows]))
    lines.append(line("Context", [protocol(row) for row in rows]))
    lines.append(line("Hardware", [row.first.hardware or formatting.NONE for row in rows]))
    return TextTable(["", c.a.name, c.b.name, "Ratio"], "lrrr", lines)


def _breakdown_grid(c: Comparison) -> TextTable:
    lines = []
    for facet, buckets in c.breakdown().items():
        total = sum(tokens for _, tokens, _ in buckets)
        for index, (label, tokens, difference) in enumerate(buckets):
            name = "" if index else FACETS.get(facet, facet)
            lines.append([name, label, f"{tokens / total:.1%}", f"{difference / math.log(2):+.3f}"])
    return TextTable(["By", "Bucket", "Tokens", "Bits per token"], "llrr", lines)
