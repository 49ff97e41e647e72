"""Finds rows by name, and says whether one is better than another."""

import difflib
import math
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from benchmark.board.errors import BoardError
from benchmark.board.record import Record
from benchmark.board.stats.comparison import Comparison, judge, seed_noise
from benchmark.board.stats.ranking import gather_rows
from benchmark.board.stats.rows import Row
from benchmark.board.views import text_table as text
from benchmark.board.views.captions import FACETS, protocol, tuning, verdict_sentence
from benchmark.board.views.charts import breakdown_chart
from benchmark.board.views.text_table import Grid

__all__ = ["Comparison", "compare", "compare_rows", "find_row", "format_comparison", "plot_breakdown", "worsened"]

FILTERS = ("dataset", "split", "tokenizer", "budget", "context")
ONE_SEED_TOLERANCE = 0.02  # of perplexity, where seed noise is unknown
DRIFT_TOLERANCE = 0.0005  # the least that counts, and all that a model without seeds is allowed


def find_row(records: Sequence[Record], name: str, **filters: str | None) -> list[Record]:
    """The seeds of the one row called `name`: `model`, `model[variant]`, or either with `@seed`."""
    rows = _rows_called(records, name, (), filters)
    rows = [row for row in rows if row.first.status != "unavailable"] or rows
    if len(rows) > 1:
        raise _ambiguity(name, rows)
    return rows[0].records


def compare(a: Sequence[Record], b: Sequence[Record]) -> Comparison:
    """Each side is the seeds of one row. Raises BoardError for rows that cannot be compared."""
    sides = [[row for _, row in gather_rows(records)] for records in (a, b)]
    if any(len(rows) != 1 for rows in sides):
        raise BoardError("Each side of a comparison is the seeds of exactly one row. `find_row` gives those.")
    return judge(sides[0][0], sides[1][0])


def compare_rows(
    records: Sequence[Record], a: str, b: str, stale: Collection[str] = (), **filters: str | None
) -> list[Comparison]:
    """A comparison for every table in which both names have a current score."""
    pairs = [
        (ours, theirs)
        for ours in _rows_called(records, a, stale, filters)
        for theirs in _rows_called(records, b, stale, filters)
    ]
    # Rows of different tokenizers are compared only when no table holds both.
    pairs = [pair for pair in pairs if not _differences(pair)] or sorted(pairs, key=lambda p: len(_differences(p)))
    comparisons, refusals = [], []
    for ours, theirs in pairs:
        try:
            comparisons.append(judge(ours, theirs))
        except BoardError as error:
            refusals.append(error)
    if not comparisons:
        raise refusals[0]
    return comparisons


def format_comparison(comparison: Comparison) -> str:
    """Markdown that also reads well as it is."""
    c, first = comparison, comparison.a.first
    place = f"{first.dataset}{' (a slice)' * (first.budget == 'smoke')}, {first.split} split, {first.budget} budget"
    place += f", {first.tokenizer} tokens" * (c.per == "tokens") + f", {first.context} context"
    blocks = [f"## {text.markdown(f'{c.a.name} against {c.b.name}: {c.verdict}')}", text.markdown(f"On {place}.")]
    blocks += [text.markdown(verdict_sentence(c)), _side_by_side(c).as_markdown()]
    if notes := [f"Warning: {warning}" for warning in c.warnings()] + c.remarks():
        blocks.append("\n".join(f"- {text.markdown(note)}" for note in notes))
    if c.breakdown():
        blocks.append(text.markdown(f"Where they differ; below zero, {c.a.name} is ahead. These have no intervals."))
        blocks.append(_breakdown_grid(c).as_markdown())
    return "\n\n".join(blocks) + "\n"


def plot_breakdown(comparison: Comparison, path: Path) -> bool:
    """Draws where each row is ahead. False, and no file, when the rows share no breakdown."""
    chart = breakdown_chart(comparison)
    if chart:
        chart.save(Path(path))
    return chart is not None


def worsened(old: Sequence[Record], new: Sequence[Record]) -> bool:
    """Whether a row's valid or test loss rose by more than seed noise. Rows of different data never have."""
    if not old or not new:
        return False
    before, after = Row(old), Row(new)
    if not (before.runs and after.runs):
        return bool(before.runs) and after.status != "unavailable"
    if before.data.digest != after.data.digest:
        return False
    for side in ("valid", "test"):
        was, now = before.loss(side), after.loss(side)
        if was is None or now is None or math.isinf(was):
            continue
        if math.isinf(now):
            return True
        one_seed = after.seeded and len(before.runs) == len(after.runs) == 1
        # The text is the same on both nights, so the choice of documents adds no noise.
        noise = math.log1p(ONE_SEED_TOLERANCE) if one_seed else seed_noise(after, before, side, "tokens")
        if now - was > max(noise, math.log1p(DRIFT_TOLERANCE)):
            return True
    return False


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
    found = [record for record in records if name in (record.name, record.model, record.source)]
    if not found:
        names = sorted({record.name for record in records})
        close = difflib.get_close_matches(name, [*names, *sorted({record.model for record in records})], n=1)
        hint = f"Did you mean {close[0]}?" if close else f"The rows are {', '.join(names)}."
        raise BoardError(f"No row is called {name}. {hint}")
    for field, wanted in (*filters.items(), ("seed", seed)):
        present = sorted({getattr(record, field) for record in found})
        if wanted is not None and wanted not in present:
            raise BoardError(
                f"{name} has no result with {field} {wanted}, only with {', '.join(map(str, present))}. "
                "Choose from those, or run it first."
            )
        found = [record for record in found if wanted in (None, getattr(record, field))]
    found = (
        [record for record in found if record.name == name]
        or [record for record in found if not record.variant]
        or found
    )
    if len(names := sorted({record.name for record in found})) > 1:
        raise BoardError(f"{name} could be {' or '.join(names)}. Give the whole name, in quotes.")
    return [row for _, row in gather_rows(found, stale)]


def _differences(rows: Sequence[Row]) -> dict[str, list[str]]:
    values = {field: sorted({getattr(row.first, field) for row in rows}) for field in FILTERS}
    return {field: found for field, found in values.items() if len(found) > 1}


def _ambiguity(name: str, rows: list[Row]) -> BoardError:
    flags = [f"--{field} ({' or '.join(values)})" for field, values in _differences(rows).items()]
    if not flags:
        return BoardError(f"The seeds of {name} ran on different data or scorers. Run it again, or pick {name}@SEED.")
    return BoardError(f"{name} has {len(rows)} rows. Choose one with {' and '.join(flags)}.")


def _side_by_side(c: Comparison) -> Grid:
    def line(label: str, cells: list[str], ratio: float | None = None) -> list[str]:
        return [label, *cells, "" if ratio is None else f"{ratio:,.2f}" if ratio >= 0.1 else f"{ratio:.2g}"]

    rows = (c.a, c.b)
    measure, show = ("perplexity", text.perplexity) if c.per == "tokens" else ("bits per byte", text.bits)
    lines = [
        line(f"{side.title()} {measure}", [show(row.loss(side, c.per)) for row in rows]) for side in ("valid", "test")
    ]
    lines += [line("Tokenizer", [row.first.tokenizer for row in rows])] * (c.per == "bytes")
    lines.append(line("Seeds", [str(len(row.runs)) if row.seeded else "not needed" for row in rows]))
    for label, field, form in (
        ("Parameters", "parameters", text.count),
        ("Without embeddings", "non_embedding_parameters", text.count),
        ("Tokens trained", "tokens_trained", text.count),
        ("Training time", "train_seconds", text.duration),
    ):
        lines.append(line(label, [form(row.mean(field)) for row in rows], c.ratio(field)))
    lines.append(line("Tuning", [tuning(row) for row in rows]))
    lines.append(line("Outside data", [row.first.outside_data or "none" for row in rows]))
    lines.append(line("Context", [protocol(row) for row in rows]))
    lines.append(line("Hardware", [row.first.hardware or text.NONE for row in rows]))
    return Grid(["", c.a.name, c.b.name, "Ratio"], "lrrr", lines)


def _breakdown_grid(c: Comparison) -> Grid:
    lines = []
    for facet, buckets in c.breakdown().items():
        total = sum(tokens for _, tokens, _ in buckets)
        for index, (label, tokens, difference) in enumerate(buckets):
            name = "" if index else FACETS.get(facet, facet)
            lines.append([name, label, f"{tokens / total:.1%}", f"{difference / math.log(2):+.3f}"])
    return Grid(["By", "Bucket", "Tokens", "Bits per token"], "llrr", lines)
