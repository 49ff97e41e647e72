"""Ladders as sentences, a table, a figure and JSON."""

import math
from typing import Any

import numpy as np

from benchmark.board import captions
from benchmark.board.charts import Chart
from benchmark.board.exports import rounded, whole_means
from benchmark.board.palette import Palette
from benchmark.board.text_table import Section, TextTable
from benchmark.budgets import MANY_EPOCHS
from benchmark.common import formatting
from benchmark.common.formatting import NONE
from benchmark.records.record import json_safe
from benchmark.stats.ladder import FEWEST_RUNGS, Ladder, Ladders, Multiplier, Ratio, epochs
from benchmark.stats.rows import Row, to_percent, to_perplexity

_DIGITS = 4  # of a fitted number in JSON


def section(found: Ladders) -> Section:
    lines = []
    for ladder in found.ladders:
        for at, row in enumerate(ladder.rungs.values()):
            name = "" if at else ladder.first.name
            if not row.runs or row.stale:
                lines.append([name, *[NONE] * 6, "stale" if row.stale else row.status])
                continue
            sizes = [captions.width(row), *(captions.cost(row, each) for each in ("parameters", "tokens_trained"))]
            training = [f"{epochs(row):.2g}", captions.cost(row, "train_flops"), f"{row.first.settings['lr']:.3g}"]
            lines.append([name, *sizes, *training, formatting.perplexity(row.loss())])
    header = ["Model", "Width", "Parameters", "Tokens", "Epochs", "FLOPs", "Learning rate", "Test perplexity"]
    table = TextTable(header, "lrrrrrrr", lines)
    return Section([*map(sentence, found.multipliers), " ".join(_remarks(found)), table])


def answer(found: Ladders) -> str:
    return " ".join([*map(sentence, found.multipliers), *_remarks(found)])


def sentence(found: Multiplier) -> str:
    model, against = found.model.first.name, found.against.first.name
    if not (found.top and found.bottom):
        lacking = found.against if found.model.fit else found.model
        few = f"has fewer than {FEWEST_RUNGS} sizes with a score and a count of FLOPs"
        cause = few if len(lacking.measured) < FEWEST_RUNGS else "does not get better for long as it grows"
        return f"There is no compute multiplier for {model} against {against}, since {lacking.first.name} {cause}."
    top, bottom = found.top, found.bottom
    if top.value is None:
        apart = "The curves reach no common loss, and are not extrapolated."
        if top.low > 0:
            return f"{against} needs more than {top.low:.2g} times the compute of {model} to match it. {apart}"
        if top.high < math.inf:
            return f"{model} needs more than {1 / top.high:.2g} times the compute of {against} to match it. {apart}"
        return f"There is no compute multiplier for {model} against {against}. {apart}"
    needs = f"{against} needs {_times(top)} the compute of {model} to match it, at the lowest loss that both reach"
    needs += f", and {_times(bottom)} at the highest." if bottom.value is not None else "."
    leader = {1: model, -1: against}.get(top.side)
    if found.crossing_flops:
        size = np.interp(np.log(found.crossing_flops), np.log(found.model.flops), _log_parameters(found.model))
        place = f"{formatting.flops(found.crossing_flops)}FLOPs, where {model} has {formatting.count(math.exp(size))}"
        return f"{needs} The curves cross near {place} parameters; past that, {leader} is ahead."
    return f"{needs} At the largest size, {leader or 'neither'} is clearly ahead."


def chart(found: Ladders, palette: Palette) -> Chart | None:
    lines = []
    for ladder in found.ladders:
        if ladder.measured:
            points = [[row.mean("train_flops"), row.loss()] for row in ladder.measured]
            line = palette.look(ladder.first) | {"points": points}
            if fit := ladder.fit:
                grid = np.geomspace(ladder.flops[0], ladder.flops[-1], 30)
                line["fit"] = [[rounded(x, 5), round(float(fit.loss_at(x)[0]), 4)] for x in grid]
            lines.append(line)
    panel = {"lines": lines, "x": "Training FLOPs (log scale)", "y": "Test loss in nats per token"}
    note = "Each line is a power law with a floor, fitted to that model's sizes."
    return Chart("lines", "Test loss against training FLOPs", {"panels": [panel]}, note) if lines else None


def to_json(found: Ladders) -> dict[str, Any]:
    fits = []
    for ladder in found.ladders:
        error = ladder.prediction_error
        percent = None if error is None else rounded(to_percent(error), _DIGITS)
        fits.append({"model": ladder.first.name, "prediction_error_percent": percent})
    return json_safe(
        {
            **found.table.key.place._asdict(),
            "rungs": [_rung_json(row) for ladder in found.ladders for row in ladder.rungs.values()],
            "multipliers": list(map(_multiplier_json, found.multipliers)),
            "fits": fits,
            "remarks": _remarks(found),
        }
    )


def _remarks(found: Ladders) -> list[str]:
    remarks = [captions.SLICE] if found.table.budget.is_slice else []
    errors = [(ladder.first.name, ladder.prediction_error) for ladder in found.ladders]
    if misses := [f"{formatting.change(error)} for {name}" for name, error in errors if error is not None]:
        remarks.append(f"Predicted from the smaller sizes, the largest one's perplexity is off by {', '.join(misses)}.")
    for ladder in found.ladders:
        name = ladder.first.name
        if any(not row.first.tuning.get("converged") for row in ladder.measured):
            remarks.append(f"The search found no best learning rate for {name} at some size.")
        if len(ladder.rows) < len(ladder.measured):
            remarks.append(f"{name} gets worse at its largest size, so its curve ends at its best one.")
        if any(np.diff(ladder.losses) > 0):
            remarks.append(f"{name} gets worse at some step in size, so the curve describes it poorly.")
        remarks += [f"{name}: {row.first.cause}" for row in ladder.rungs.values() if not row.runs]
    rows = [row for ladder in found.ladders for row in ladder.measured]
    if repeated := sorted({epochs(row) for row in rows if _repeats(row)}):
        remarks.append(
            f"The sizes that read train {repeated[0]:.2g} times or more repeat their text too often to say much of "
            "scale: they also measure resistance to overfitting. Use a larger corpus."
        )
    if uncounted := sorted({name for row in rows for name in row.first.uncounted_operations}):
        remarks.append(f"Some FLOPs leave out {', '.join(uncounted)}, which flatters the models that use them.")
    return remarks


def _repeats(row: Row) -> bool:
    return round(epochs(row), 2) >= MANY_EPOCHS


def _times(ratio: Ratio) -> str:
    high = f"{ratio.high:.2f}" if ratio.high < math.inf else "no upper bound"
    return f"{ratio.value:.2f} times [{ratio.low:.2f}, {high}]"


def _log_parameters(ladder: Ladder) -> np.ndarray:
    return np.log([row.mean("parameters") or 1 for row in ladder.rows])


def _rung_json(row: Row) -> dict[str, Any]:
    counts = ("parameters", "non_embedding_parameters", "tokens_trained", "train_flops")
    return {
        "model": row.name,
        "rung": row.first.rung,
        "status": row.status,
        "stale": row.stale,
        "width": row.width,
        **whole_means(row, counts),
        "epochs": epochs(row) if row.runs else None,
        "repeats_text": bool(row.runs) and _repeats(row),
        "lr": row.first.settings.get("lr"),
        "lr_is_best": bool(row.first.tuning.get("converged")),
        "test_perplexity": to_perplexity(row.loss()),
    }


def _multiplier_json(found: Multiplier) -> dict[str, Any]:
    numbers = [*(found.top or [None] * 3), *(found.bottom or [None] * 3), found.crossing_flops]
    names = "multiplier", "low", "high", "bottom_multiplier", "bottom_low", "bottom_high", "crossing_flops"
    models = {"model": found.model.first.name, "against": found.against.first.name}
    return models | {name: rounded(number, _DIGITS) for name, number in zip(names, numbers, strict=True)}
