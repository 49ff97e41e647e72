"""A row: the records of one model that differ in seed alone."""

import math
import re
import statistics
from collections.abc import Collection, Sequence
from typing import Literal

import numpy as np

from benchmark.records.record import DataInfo, Record, Score, control_name, exp_or_inf
from benchmark.stats.intervals import Interval, interval, seed_margin

Measure = Literal["tokens", "bytes"]  # what a loss is divided by


class Row:
    """`runs` are the current records that have a score. `first` stands for the row's settings and status."""

    def __init__(self, records: Sequence[Record], stale: Collection[str] = (), sweep_size: int = 1) -> None:
        records = sorted(records, key=lambda record: record.seed)
        fresh = [record for record in records if record.key not in stale]
        current = _newest_version(fresh or records)
        self.records = fresh or records
        self.stale = not fresh
        self.left_out = [record for record in records if not any(record is kept for kept in current)]
        self.unfinished = [record for record in current if record.status != "ok"]
        refused = [record for record in current if record.status == "refused"]
        # A probe that fails on one seed shows a fault of the model, so no seed is scored.
        self.runs = [] if refused else [record for record in current if record.status == "ok"]
        self.first = (refused or self.runs or current)[0]
        self.name = self.first.name
        self.status = self.first.status
        self.sweep_size = sweep_size  # the rows of this model that were tried on this data, with this one
        self.at_length: dict[int, Row] = {}  # the same weights, scored with a set length of context
        self.components = [self.first]  # of a mixture, the results that it mixes

    @property
    def data(self) -> DataInfo:
        assert self.first.data is not None, "only rows that were scored are asked for their data"
        return self.first.data

    @property
    def lossless(self) -> bool:
        """Whether it was scored under a tokenizer that gives the text back, so that it has a loss per byte."""
        return bool(self.runs) and self.data.lossless

    @property
    def seeded(self) -> bool:
        """Whether another seed would give another score."""
        return self.first.kind == "neural" or (self.first.kind == "mixture" and self.first.settings.get("seeded", True))

    @property
    def group(self) -> str:
        """Rows of different groups are never ranked together."""
        if self.first.kind == "pretrained":
            return "pretrained"
        return "adaptive" if any(record.adaptive for record in (self.first, *self.runs)) else "main"

    @property
    def width(self) -> int | None:
        width = self.first.settings.get(self.first.width_setting or "width")
        return width if self.runs and isinstance(width, int) else None

    @property
    def warnings(self) -> list[str]:
        """Of all its seeds. Those that differ in a measured figure alone are one."""
        return list({re.sub(r"\d+\.\d+", "", each): each for run in self.runs for each in run.warnings}.values())

    @property
    def zero_tokens(self) -> int:
        return max((score.zero_tokens for score in self.scores()), default=0)

    def scores(self, side: str = "test") -> list[Score]:
        scores = [getattr(record, side) for record in self.runs]
        return scores if all(scores) else []

    def seed_losses(self, side: str = "test", per: str = "tokens") -> list[float]:
        scores = [score for score in self.scores(side) if getattr(score, per)]
        return [math.inf if score.zero_tokens else score.nats / getattr(score, per) for score in scores]

    def loss(self, side: str = "test", per: str = "tokens") -> float | None:
        """Nats per token, byte or word: the mean over seeds, which makes the perplexity their geometric mean."""
        losses = self.seed_losses(side, per)
        return statistics.fmean(losses) if losses and (per == "tokens" or self.lossless) else None

    def mean(self, field: str) -> float | None:
        values = [value for record in self.runs if (value := getattr(record, field)) is not None]
        return statistics.fmean(values) if values else None

    @property
    def is_architecture(self) -> bool:
        """False for a mixture or a control, which is made from other rows."""
        return self.first.kind != "mixture" and not self.first.control

    @property
    def control(self) -> str:
        """In words; empty if it has none. A mixture has those of its components."""
        names = {control_name(record.control, record.settings) for record in self.components if record.control}
        return " and ".join(sorted(names))

    @property
    def design(self) -> frozenset[tuple[str, ...]]:
        """Each model in it, with the user's parts, and without its settings or control."""
        return frozenset((record.base_model, *record.parts.values()) for record in self.components)

    @property
    def published(self) -> bool:
        return any(record.published for record in self.runs)

    def unit_sizes(self, per: Measure) -> list[int]:
        """Empty unless every seed has the same units."""
        sizes = [getattr(score, f"unit_{per}") for score in self.scores()]
        return sizes[0] if sizes and all(other == sizes[0] for other in sizes) else []

    def unit_nats(self) -> np.ndarray:
        return np.mean([score.unit_nats for score in self.scores()], axis=0)

    def interval(self, per: Measure = "tokens") -> Interval | None:
        sizes = self.unit_sizes(per)
        if self.zero_tokens or self.loss(per=per) is None or not any(sizes):
            return None
        bounds = interval(self.unit_nats(), sizes, seed_margin(self.seed_losses(per=per)))
        return bounds and Interval(max(0.0, bounds.low), bounds.high)

    def breakdown(self) -> dict[tuple[str, str, int], list[float]]:
        """Each seed's nats in each (facet, label, tokens) bucket that they all have."""
        seeds = [
            {(facet, label, tokens): nats for facet, part in score.breakdown.items() for label, tokens, nats in part}
            for score in self.scores()
        ]
        shared = [bucket for bucket in seeds[0] if all(bucket in seed for seed in seeds)] if seeds else []
        return {bucket: [seed[bucket] for seed in seeds] for bucket in shared if bucket[2]}

    def bucket_blocks(self, facet: str, label: str) -> tuple[list[int], np.ndarray] | None:
        """A bucket's tokens and mean nats in each block of text. None for results that were stored without them."""
        seeds = [blocks for run in self.runs if (blocks := run.breakdown_blocks.get(facet, {}).get(label))]
        return (seeds[0][0], np.mean([nats for _, nats in seeds], axis=0)) if len(seeds) == len(self.runs) else None


def to_perplexity(loss: float | None) -> float | None:
    return None if loss is None else exp_or_inf(loss)


def to_bits(loss: float | None) -> float | None:
    return None if loss is None else loss / math.log(2)


def to_percent(nats: float) -> float:
    """A difference in loss, as the change in perplexity."""
    return 100 * (exp_or_inf(nats) - 1)


def _newest_version(records: list[Record]) -> list[Record]:
    """Seeds left over from other code or settings are another model, and must not be averaged in."""
    scored = [record for record in records if record.status in ("ok", "refused")]
    if not scored:
        return records

    newest = max(scored, key=lambda record: (record.created, -record.seed))

    def is_current(record: Record) -> bool:
        same_model = (record.code_digest, record.overrides) == (newest.code_digest, newest.overrides)
        return same_model and (record.trials == newest.trials or record.status != newest.status)

    return [record for record in records if record.status not in ("ok", "refused") or is_current(record)]
