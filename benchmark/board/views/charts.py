"""What each picture shows, as plain data. Only a picture whose data changed is drawn again."""

import math
import statistics
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from benchmark.board.record import exp_or_inf
from benchmark.board.stats.comparison import Comparison
from benchmark.board.stats.ranking import Table
from benchmark.board.stats.rows import Row
from benchmark.board.views import captions
from benchmark.common import formatting
from benchmark.common.files import checksum, digest, file_stem, write_atomic

# Warm colours for neural baselines, and cool ones for count models. Plug-ins get the strongest.
COLOURS = {
    "unigram": "#9a9a9a",
    "mle": "#8c7a5b",
    "interpolated": "#56b4e9",
    "katz": "#2a9d8f",
    "kneser-ney": "#0b5fa5",
    "feedforward": "#b5a300",
    "rnn": "#cc79a7",
    "lstm": "#e69f00",
    "transformer": "#d1401f",
}
OTHER_COLOURS = ("#111111", "#6a2fbf", "#1b7f1b", "#a3004f", "#5b3a1a", "#00585e")
OFF_SCALE = 2.5  # a score this many times the best would squeeze the rest together
LARGEST = 1e12  # the largest score that is drawn
LABEL_WIDTH = 44
_PNG_END = b"IEND\xaeB`\x82"


@dataclass
class Chart:
    kind: str  # names the function of plots.py that takes `content`
    title: str
    subtitle: str
    content: dict[str, Any]
    footnote: str = ""

    @property
    def stamp(self) -> str:
        """Written into the picture, so that a fresh checkout also knows what needs no redrawing."""
        return digest([asdict(self), checksum(Path(__file__).with_name("plots.py"))])

    def is_saved(self, path: Path) -> bool:
        content = path.read_bytes() if path.is_file() else b""
        return self.stamp.encode() in content and content.endswith(_PNG_END)

    def save(self, path: Path) -> None:
        from benchmark.board.views.plots import render

        write_atomic(path, render(self.kind, self.title, self.subtitle, self.footnote, self.content, self.stamp))


def colour(model: str) -> str:
    return COLOURS.get(model) or OTHER_COLOURS[int(digest(model), 16) % len(OTHER_COLOURS)]


def table_charts(table: Table) -> dict[str, Chart]:
    charts = {"intervals": _interval_chart(table)}
    if table.per == "tokens":
        headline = table.headline()
        charts |= {"curves": _curve_chart(table), "cost": _cost_chart(table)}
        charts |= {"breakdown": breakdown_chart(headline, table.title) if headline else None, **_sweep_charts(table)}
    return {name: chart for name, chart in charts.items() if chart}


def breakdown_chart(pair: Comparison, subtitle: str = "") -> Chart | None:
    panels = []
    for facet, buckets in pair.breakdown().items():
        total = sum(tokens for _, tokens, _ in buckets)
        bars = [
            (f"{formatting.shorten(label, 28)} ({_share(tokens / total)})", difference / math.log(2))
            for label, tokens, difference in buckets
        ]
        panels.append((captions.FACETS.get(facet, facet), bars))
    if not panels:
        return None
    colours = [colour(row.first.model) for row in (pair.a, pair.b)]
    if colours[0] == colours[1]:
        colours[1] = COLOURS["unigram"] if colours[0] != COLOURS["unigram"] else OTHER_COLOURS[0]
    names = [formatting.shorten(row.name, 30) for row in (pair.a, pair.b)]
    subtitle = subtitle or captions.table_name(pair.a.first)
    content = {"panels": panels, "names": names, "colours": colours}
    footnote = "In brackets: the share of test tokens. The bars have no intervals, and small buckets are noisy."
    return Chart("breakdown", f"Where {names[0]} and {names[1]} differ", subtitle, content, footnote)


def _value(table: Table, row: Row) -> float:
    return captions.to_score(table.loss(row) or 0.0, table.per)


def _rows_in_range(table: Table) -> list[Row]:
    """The rows that set a picture's axes: those near the best, and at least the better half."""
    rows = [entry.row for entry in table.ranked if _value(table, entry.row) < LARGEST]
    values = [_value(table, row) for row in rows]
    limit = max(OFF_SCALE * values[0], statistics.median_low(values)) if values else 0.0
    return [row for row in rows if _value(table, row) <= limit]


def _series(table: Table, row: Row) -> dict[str, Any]:
    """Rows of one colour are told apart by `style`, which is the same in every picture of a table."""
    shade = colour(row.first.model)
    alike = sorted(table.label(other) for other in table.rows if colour(other.first.model) == shade)
    label = table.label(row)
    return {"label": formatting.shorten(label, LABEL_WIDTH), "colour": shade, "style": alike.index(label)}


def _interval_chart(table: Table) -> Chart | None:
    shown = _rows_in_range(table)
    if not shown or len(table.ranked) < 2:
        return None
    points = []
    for entry in table.ranked:
        row = entry.row
        ends = [min(captions.to_score(end, table.per), 1e15) for end in row.interval(table.per) or ()]
        point = {"value": _value(table, row) if row in shown else None, "bounds": [float(f"{end:.6g}") for end in ends]}
        text = f"{captions.format_score(table.loss(row), table.per)} ({entry.rank})"
        points.append(_series(table, row) | point | {"text": text})
    measure = captions.MEASURES[table.per]
    footnote = "Ranks, in brackets, come from paired tests, not from the overlap of intervals."
    if len(shown) < len(points):
        footnote += " An arrow marks a score off the scale."
    content = {"points": points, "axis": f"Test {measure}"}
    return Chart("intervals", f"Test {measure}, with 95% intervals", table.title, content, footnote)


def _curve_chart(table: Table) -> Chart | None:
    def points(row: Row, field: str) -> list[tuple[float, float]]:
        return [
            (point["tokens"], math.exp(point[field]))
            for point in row.first.curve
            if point.get("tokens") is not None and point.get(field) is not None and point[field] < math.log(LARGEST)
        ]

    lines = []
    for entry in table.ranked:
        train, valid = points(entry.row, "train_loss"), points(entry.row, "valid_loss")
        if len(train) + len(valid) > 1:
            lines.append(_series(table, entry.row) | {"train": train, "valid": valid})
    if not lines:
        return None
    counts = [row for row in _rows_in_range(table) if row.first.kind == "count"]
    levels = [_series(table, row) | {"value": exp_or_inf(row.loss("valid") or math.inf)} for row in counts[:1]]
    content = {"lines": lines, "levels": [level for level in levels if math.isfinite(level["value"])]}
    footnote = "Each row's first seed. Training perplexity is measured while training, with any dropout on."
    return Chart("curves", "Learning curves", table.title, content, footnote)


def _cost_chart(table: Table) -> Chart | None:
    shown = [row for row in _rows_in_range(table) if row.mean("train_seconds")]
    if len(shown) < 2:
        return None
    points = [_series(table, row) | {"x": row.mean("train_seconds"), "y": _value(table, row)} for row in shown]
    hidden = [entry.row for entry in table.ranked if entry.row not in shown and entry.row.mean("train_seconds")]
    machines = sorted({record.hardware for row in shown for record in row.runs if record.hardware})
    scores = [f"{formatting.shorten(row.name, LABEL_WIDTH)} ({formatting.perplexity(row.loss())})" for row in hidden]
    footnote = f"Off the scale: {', '.join(scores)}. " if hidden else ""
    if machines:
        footnote += f"Timed on {'different machines: ' if len(machines) > 1 else ''}{'; '.join(machines)}."
    return Chart("cost", "Test perplexity against training time", table.title, {"points": points}, footnote)


def _sweep_charts(table: Table) -> dict[str, Chart]:
    """A sweep is the rows of one model that differ in one numeric setting."""
    rows = [entry.row for entry in table.ranked]
    swept = sorted({(row.first.model, setting) for row in rows for setting in row.first.overrides})
    charts = {}
    for model, setting in swept:
        families: dict[str, dict[float, Row]] = {}
        for row in rows:
            record = row.first
            value = record.overrides.get(setting, record.settings.get(setting))
            if record.model == model and isinstance(value, int | float) and not isinstance(value, bool):
                others = [f"{name}={held}" for name, held in sorted(record.overrides.items()) if name != setting]
                if record.trials:
                    others.append(f"trials={record.trials}")
                if record.tuning and not record.tuning.get("shipped"):
                    others.append("tuned")
                families.setdefault(", ".join(others), {}).setdefault(value, row)
        for fixed, family in sorted(families.items()):
            if len(family) > 1 and (chart := _sweep_chart(table, model, setting, fixed, family)):
                charts[f"sweep_{file_stem(model, setting)}_{digest([model, setting, fixed])[:6]}"] = chart
    return charts


def _sweep_chart(table: Table, model: str, setting: str, others: str, family: dict[float, Row]) -> Chart | None:
    values = sorted(family)
    sides, infinite = {}, []
    for side in ("train", "valid", "test"):
        scores = [(value, exp_or_inf(loss)) for value in values if (loss := family[value].loss(side)) is not None]
        sides[side] = [(value, score) for value, score in scores if score < LARGEST]
        if missing := [f"{value:g}" for value, score in scores if score >= LARGEST]:
            infinite.append(f"{side} at {', '.join(missing)}")
    if not any(sides.values()):
        return None
    footnote = "Train is scored on a sample."
    if infinite:
        footnote += f" Infinite or off the scale: {'; '.join(infinite)}."
    title = formatting.shorten(f"{model} along {setting} ({others})" if others else f"{model} along {setting}", 70)
    content = {"setting": setting, "values": values, "sides": sides, "colour": colour(model)}
    return Chart("sweep", title, table.title, content, footnote)


def _share(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "<1%"
