"""Draws the charts with matplotlib. Nothing here knows about records."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullLocator

from benchmark.common import formatting

WIDTH = 7.0  # inches: the text width of a two-column paper
HEADING = 0.5
GREY = "#555555"
MARKERS = "osD^vPX<>h"
DASHES = ("-", "--", "-.", ":")
STYLE = {
    "text.parse_math": False,  # a dollar in a name is a dollar
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "legend.fontsize": 8.5,
}
Series = dict[str, Any]


def render(kind: str, title: str, subtitle: str, footnote: str, content: dict[str, Any], stamp: str) -> bytes:
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(layout="constrained")
        body = _KINDS[kind](figure, **content)
        notes = textwrap.wrap(formatting.one_line(footnote), 125)
        foot = 0.05 + 0.14 * len(notes)
        bottom = foot + sum(legend.get_window_extent().height / figure.dpi + 0.08 for legend in figure.legends)
        height = bottom + body + HEADING
        figure.set_size_inches(WIDTH, height)
        figure.set_layout_engine("constrained", rect=(0.005, bottom / height, 0.985, body / height))
        for legend in figure.legends:
            legend.set_bbox_to_anchor((0.5, foot / height))
        figure.text(0.012, 1 - 0.08 / height, formatting.shorten(title, 80), va="top", size=10.5, weight="bold")
        figure.text(0.012, 1 - 0.28 / height, formatting.shorten(subtitle, 110), va="top", size=8.5, color=GREY)
        figure.text(0.012, 0.05 / height, "\n".join(notes), va="bottom", size=7.5, color=GREY)
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=200, metadata={"Software": None, "Comment": stamp})
    return buffer.getvalue()


# Each of these fills the figure, and returns the height in inches that it needs.


def _intervals(figure: Figure, points: list[Series], axis: str) -> float:
    axes = figure.subplots()
    shown = [point for point in points if point["value"] is not None]
    for place, point in enumerate(points):
        if point["value"] is None:
            axes.plot(0.985, place, ">", color=point["colour"], transform=axes.get_yaxis_transform())
        else:
            axes.plot(point["bounds"], [place] * len(point["bounds"]), "|-", color=point["colour"], linewidth=1.6)
            axes.plot(point["value"], place, "o", color=point["colour"])
    axes.set_xscale("log")
    axes.set_xlim(_log_axis(axes.xaxis, [end for point in shown for end in (point["value"], *point["bounds"])]))
    axes.set_ylim(len(points) - 0.4, -0.6)
    axes.set_yticks(range(len(points)), [point["label"] for point in points])
    scores = axes.secondary_yaxis("right")
    scores.set_yticks(range(len(points)), [point["text"] for point in points])
    for side, spine in ((axes, "left"), (scores, "right")):
        side.tick_params(axis="y", length=0)
        side.spines[spine].set_visible(False)
    axes.set_xlabel(f"{axis} (log scale; lower is better)")
    axes.grid()
    return 0.6 + 0.26 * len(points)


def _curves(figure: Figure, lines: list[Series], levels: list[Series]) -> float:
    sides = [side for side in ("train", "valid") if any(line[side] for line in lines)]
    panels = figure.subplots(1, len(sides), sharex=True, sharey=True, squeeze=False)[0]
    handles = {}
    for side, axes in zip(sides, panels, strict=True):
        for line in lines:
            if line[side]:
                look = _look(line) | {"markersize": 3.5 if len(line[side]) <= 12 else 0}
                dashes = DASHES[line["style"] % len(DASHES)]
                (handles[line["label"]],) = axes.plot(*zip(*line[side], strict=True), linestyle=dashes, **look)
        for level in levels if side == "valid" else ():
            handles[level["label"]] = axes.axhline(level["value"], color=level["colour"], linestyle=":")
        axes.set(title=side.title(), xlabel="Tokens trained", yscale="log")
        axes.xaxis.set_major_locator(MaxNLocator(5))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: formatting.count(value)))
        axes.grid()
    # The first steps start near the size of the vocabulary, and would flatten everything after them.
    settled = [value for line in lines for side in sides for _, value in line[side][len(line[side]) // 6 :]]
    panels[0].set_ylim(_log_axis(panels[0].yaxis, settled + [level["value"] for level in levels]))
    panels[0].set_xlim(left=0)
    panels[0].set_ylabel("Perplexity (log scale)")
    _legend(figure, list(handles.values()), list(handles))
    return 2.7


def _cost(figure: Figure, points: list[Series]) -> float:
    axes = figure.subplots()
    axes.set(xscale="log", yscale="log", xlabel="Training time in seconds (log scale)")
    axes.set_ylabel("Test perplexity (log scale)")
    left, right = _log_axis(axes.xaxis, [point["x"] for point in points])
    axes.set(xlim=(left, right), ylim=_log_axis(axes.yaxis, [point["y"] for point in points]))
    frontier: list[tuple[float, float]] = []
    for x, y in sorted((point["x"], point["y"]) for point in points):
        if not frontier or y < frontier[-1][1]:
            frontier.append((x, y))
    steps = axes.step(*zip(*frontier, (right, frontier[-1][1]), strict=True), where="post", color=GREY, linewidth=0.9)
    marks = [axes.plot(p["x"], p["y"], linestyle="", markersize=7.5, mec="white", **_look(p))[0] for p in points]
    axes.grid()
    _legend(figure, [*marks, *steps], [*(point["label"] for point in points), "frontier"])
    return 2.9


def _breakdown(
    figure: Figure, panels: list[tuple[str, list[tuple[str, float]]]], names: list[str], colours: list[str]
) -> float:
    columns = 1 if len(panels) == 1 else 2
    heights = [
        1 + max(len(bars) for _, bars in panels[start : start + columns]) for start in range(0, len(panels), columns)
    ]
    grid = figure.subplots(len(heights), columns, squeeze=False, height_ratios=heights).ravel()
    values = [0.0, *(value for _, bars in panels for _, value in bars)]
    room = 0.3 * (max(values) - min(values)) or 0.01  # for the labels at the ends of the bars
    for index, (axes, (title, bars)) in enumerate(zip(grid, panels, strict=False)):
        widths = [value for _, value in bars]
        drawn = axes.barh(range(len(bars)), widths, height=0.65, color=[colours[value > 0] for value in widths])
        axes.bar_label(drawn, [f"{value:+.2f}".replace("-", "−") for value in widths], padding=2, size=7.5)
        axes.set_yticks(range(len(bars)), [label for label, _ in bars], size=8)
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
        axes.axvline(0, color=GREY, linewidth=0.8)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.set_xlim(min(values) - room * (1 if min(values) < 0 else 0.1), max(values) + room)
        axes.set(title=title, ylim=(heights[index // columns] - 1.4, -0.6))
    for axes in grid[: len(panels)][-columns:]:
        axes.set_xlabel("Difference in bits per token")
    for axes in grid[len(panels) :]:
        axes.remove()
    _legend(figure, [Patch(color=colour) for colour in colours], [f"{name} is ahead" for name in names])
    return 0.2 + 0.45 * len(heights) + 0.19 * sum(heights)


def _sweep(
    figure: Figure, setting: str, values: list[float], sides: dict[str, list[tuple[float, float]]], colour: str
) -> float:
    axes: Axes = figure.subplots()
    looks = {"train": (GREY, "s--", "white"), "valid": (colour, "o:", "white"), "test": (colour, "o-", colour)}
    drawn = {}
    for side, points in sides.items():
        if points:
            shade, form, fill = looks[side]
            (drawn[side],) = axes.plot(*zip(*points, strict=True), form, color=shade, markerfacecolor=fill)
    if values[0] > 0 and values[-1] / values[0] >= 8 and values[len(values) // 2] < 0.4 * values[-1]:
        axes.set_xscale("log")
    ticks = values[:: math.ceil(len(values) / 12)]
    axes.set_xticks(ticks, [f"{value:g}" for value in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set(yscale="log", xlabel=formatting.shorten(setting, 60), ylabel="Perplexity (log scale)")
    axes.set_ylim(_log_axis(axes.yaxis, [score for points in sides.values() for _, score in points]))
    axes.grid()
    _legend(figure, list(drawn.values()), list(drawn))
    return 2.7


def _leakage(figure: Figure, points: list[Series]) -> float:
    scores, changes = figure.subplots(1, 2, sharey=True)
    for place, point in enumerate(points):
        for axes, name in ((scores, "perplexity"), (changes, "change")):
            if point[name]:
                value, *bounds = point[name]
                axes.plot(bounds, [place] * len(bounds), "|-", color=point["colour"], linewidth=1.6)
                axes.plot(value, place, "o", color=point["colour"])
                label = f"{value:+.1f}%".replace("-", "−") if name == "change" else f"{value:,.1f}"
                axes.annotate(label, (value, place), (0, 6), textcoords="offset points", ha="center", size=8)
    changes.axvline(0, color=GREY, linewidth=0.8)
    scores.set_yticks(range(len(points)), [textwrap.fill(point["label"], 26) for point in points])
    scores.set(xlabel="Test perplexity", ylim=(len(points) - 0.5, -0.7))
    changes.set_xlabel("Paired change from the past alone (%)")
    for axes in (scores, changes):
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
        axes.margins(x=0.12)
        axes.grid()
    return 0.7 + 0.45 * len(points)


def _look(series: Series) -> dict[str, Any]:
    return {"color": series["colour"], "marker": MARKERS[series["style"] % len(MARKERS)]}


def _legend(figure: Figure, handles: Sequence[Any], labels: Sequence[str]) -> None:
    """Beneath the axes, where it can hide nothing."""
    columns = max(1, min(len(labels), 104 // (max(map(len, labels)) + 8)))
    rows = math.ceil(len(labels) / columns)
    figure.legend(handles, labels, loc="lower center", borderaxespad=0.2, ncols=math.ceil(len(labels) / rows))


def _log_axis(axis: Axis, values: Sequence[float]) -> tuple[float, float]:
    """Puts round numbers on a log axis of any span, and returns limits that hold the values."""
    margin = max((max(values) / min(values)) ** 0.07, 1.005)
    low, high = min(values) / margin, max(values) * margin
    ticks = [float(tick) for tick in MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]).tick_values(low, high)]
    if high / low > 2.5:
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        for steps in ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
            ticks = [step * 10.0**power for power in powers for step in steps if low <= step * 10.0**power <= high]
            if len(ticks) <= 8:
                break
    axis.set_major_locator(FixedLocator([tick for tick in ticks if low <= tick <= high], nbins=9))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axis.set_minor_locator(NullLocator())
    return low, high


_KINDS: dict[str, Callable[..., float]] = {
    "intervals": _intervals,
    "curves": _curves,
    "cost": _cost,
    "breakdown": _breakdown,
    "sweep": _sweep,
    "leakage": _leakage,
}
