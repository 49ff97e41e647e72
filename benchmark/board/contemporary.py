"""Tells the price of time from that of a change of source: one trained model, scored on three texts."""

import math
from typing import Any, NamedTuple

import numpy as np

from benchmark.board import captions
from benchmark.board.text_table import TextTable
from benchmark.records.record import Record, exp_or_inf
from benchmark.stats.intervals import Difference, Interval, interval

TEXTS = {
    "own": "train's source, train's years",
    "contemporary": "test's source, train's years",
    "later": "test's source, later years",
}
_REMARKS = (
    "One model, trained on the past alone. Each change is from the line above: first the price of the source, then "
    "that of time. The texts differ, so the intervals are not paired, and more unknown words make a text easier. "
    "Only the first text shares articles with train."
)


class ContemporarySection(NamedTuple):
    table: TextTable
    json: dict[str, Any]
    title: str = "Time, or the change of source?"
    remarks: str = _REMARKS


def contemporary_section(
    record: Record, offsets: np.ndarray, texts: dict[str, dict[str, Any]]
) -> ContemporarySection | None:
    """`offsets` bound the documents of the record's test side, which `texts` counts. None for an infinite score."""
    if not record.test or record.test.zero_tokens:
        return None
    nats, tokens = np.array(record.test.document_nats or record.test.unit_nats), np.diff(offsets)
    lines, report, start = [], {}, 0
    above: Difference | None = None
    for name, label in TEXTS.items():
        span = slice(start, start + texts[name]["documents"])
        loss, bounds = float(nats[span].sum() / tokens[span].sum()), interval(nats[span], tokens[span])
        change, change_bounds = _difference(loss, bounds, *above) if above else (None, None)
        report[name] = texts[name] | {
            "tokens": int(tokens[span].sum()),
            "test_perplexity": exp_or_inf(loss),
            "interval": bounds and [exp_or_inf(end) for end in bounds],
            "difference_nats": change,
            "difference_interval": change_bounds,
        }
        text = [label, f"{report[name]['tokens']:,}", f"{texts[name]['unknown_rate']:.1%}"]
        lines.append([*text, *captions.score_cells(loss, bounds), *captions.change_cells(change, change_bounds)])
        start, above = span.stop, (loss, bounds)
    header = ["Scored on", "Tokens", "Unknown", "Perplexity", "95% interval", "Change", "Its 95% interval"]
    return ContemporarySection(TextTable(header, "lrrrrrr", lines), report)


def _difference(a: float, of_a: Interval | None, b: float, of_b: Interval | None) -> Difference:
    """a - b for independent texts, whose margins add in squares."""
    if not (of_a and of_b):
        return a - b, None
    below, above = math.hypot(a - of_a.low, of_b.high - b), math.hypot(of_a.high - a, b - of_b.low)
    return a - b, Interval(a - b - below, a - b + above)
