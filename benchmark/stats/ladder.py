"""Ladders: loss against training FLOPs, and the compute that one model needs to match another.

docs/evidence.md gives the method.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from benchmark.records.record import Record
from benchmark.stats.intervals import SEED_SPREAD_FREEDOM, TAIL, moderated_variance_of_mean
from benchmark.stats.ranking import Table, gather_series
from benchmark.stats.rows import Row

FEWEST_RUNGS = 3  # the fit has three numbers
_EXPONENTS = np.geomspace(0.01, 2, 150)
_RESAMPLES = 1000


class Fit(NamedTuple):
    """loss = floor + scale * (FLOPs / unit) ** -exponent. The first three hold a value for each resample."""

    floor: np.ndarray
    scale: np.ndarray
    exponent: np.ndarray
    unit: float

    def loss_at(self, flops: float) -> np.ndarray:
        return self.floor + self.scale * (flops / self.unit) ** -self.exponent

    def flops_for(self, loss: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.unit * ((loss - self.floor) / self.scale) ** (-1 / self.exponent)


def fit_power_law(flops: np.ndarray, losses: np.ndarray) -> Fit:
    """Least squares for each row of losses [resamples, rungs]. For a given exponent it is linear."""
    x = (flops / flops[0]) ** -_EXPONENTS[:, None]
    centred = x - x.mean(1, keepdims=True)
    scales = losses @ centred.T / (centred**2).sum(1)
    best = (scales**2 * (centred**2).sum(1)).argmax(1)  # the one that explains the most variance
    scale = scales[np.arange(len(losses)), best]
    return Fit(losses.mean(1) - scale * x.mean(1)[best], scale, _EXPONENTS[best], float(flops[0]))


@dataclass
class Ladder:
    """One model at each size."""

    rungs: dict[int, Row]

    @property
    def first(self) -> Record:
        return next(iter(self.rungs.values())).first

    @cached_property
    def measured(self) -> list[Row]:
        """Those with a score and a count of FLOPs, smallest first."""
        rows = [row for row in self.rungs.values() if row.mean("train_flops") and not (row.stale or row.zero_tokens)]
        return sorted(rows, key=lambda row: row.mean("train_flops") or 0)

    @property
    def rows(self) -> list[Row]:
        """Those that are fitted. Past its lowest loss, a model has spent its compute on overfitting."""
        return self.measured[: 1 + int(_losses(self.measured).argmin())] if self.measured else []

    @property
    def flops(self) -> np.ndarray:
        return _flops(self.rows)

    @property
    def losses(self) -> np.ndarray:
        return _losses(self.rows)

    @cached_property
    def fit(self) -> Fit | None:
        """None if the rungs are too few, or the loss does not fall."""
        if len(set(self.flops)) < FEWEST_RUNGS:
            return None
        fit = fit_power_law(self.flops, self.losses[None])
        return fit if fit.scale[0] > 0 else None

    @property
    def prediction_error(self) -> float | None:
        """The largest rung's loss as the others predict it, less its real loss."""
        flops, losses = _flops(self.measured), _losses(self.measured)
        if len(set(flops[:-1])) < FEWEST_RUNGS:
            return None
        return float(fit_power_law(flops[:-1], losses[None, :-1]).loss_at(flops[-1])[0] - losses[-1])

    def resampled_fit(self, draws: np.ndarray, random: np.random.Generator) -> Fit:
        """`draws` says how often each resample holds each unit of test text. The noise of training is added."""
        assert self.fit
        nats, sizes = np.stack([row.unit_nats() for row in self.rows], 1), np.array(self.rows[0].unit_sizes("tokens"))
        losses = draws @ nats / (draws @ sizes)[:, None]
        seed_variance = [moderated_variance_of_mean(row.seed_losses()) for row in self.rows]
        residuals = self.losses - np.concatenate([self.fit.loss_at(flops) for flops in self.flops])
        misfit = (residuals**2).sum() / max(1, len(residuals) - FEWEST_RUNGS)
        noise = np.sqrt(np.maximum(seed_variance, misfit)) * random.standard_t(SEED_SPREAD_FREEDOM, losses.shape)
        return fit_power_law(self.flops, losses + noise)


def _flops(rows: list[Row]) -> np.ndarray:
    return np.array([row.mean("train_flops") for row in rows])


def _losses(rows: list[Row]) -> np.ndarray:
    return np.array([row.loss() for row in rows])


class Ratio(NamedTuple):
    """A bound is 0 or infinite where the measured sizes do not reach it."""

    value: float | None  # None if the models share no loss
    low: float
    high: float

    @property
    def side(self) -> int:
        """1 if it is clearly above one, -1 if clearly below, else 0."""
        return (self.low > 1) - (self.high < 1)


@dataclass
class Multiplier:
    """The FLOPs that `against` needs to reach the same loss as `model`, over those of `model`."""

    model: Ladder
    against: Ladder
    top: Ratio | None = None  # at the lowest loss that both reach
    bottom: Ratio | None = None  # at the highest
    crossing_flops: float | None = None


def multiplier(model: Ladder, against: Ladder) -> Multiplier:
    if not (model.fit and against.fit):
        return Multiplier(model, against)
    random, units = np.random.default_rng(0), len(model.rows[0].unit_sizes("tokens"))
    draws = random.multinomial(units, np.full(units, 1 / units), _RESAMPLES)  # the same text for both
    resampled = model.resampled_fit(draws, random), against.resampled_fit(draws, random)
    ratios = []
    for at_top in (True, False):
        [value], _, _ = _ratios(model, against, model.fit, against.fit, at_top)
        _, lows, highs = _ratios(model, against, *resampled, at_top)
        low, high = np.quantile(lows, TAIL, method="lower"), np.quantile(highs, 1 - TAIL, method="higher")
        ratios.append(Ratio(None if math.isnan(value) else float(value), float(low), float(high)))
    found = Multiplier(model, against, ratios[0], ratios[1])
    if ratios[0].side * ratios[1].side < 0:
        found.crossing_flops = _crossing(model, against)
    return found


def _ratios(
    model: Ladder, against: Ladder, ours: Fit, theirs: Fit, at_top: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each resample's ratio, NaN where it would be extrapolated, and the least and the most that it can be."""
    lowest = ours.loss_at(model.flops[-1]), theirs.loss_at(against.flops[-1])
    highest = ours.loss_at(model.flops[0]), theirs.loss_at(against.flops[0])
    shared = np.maximum(*lowest) if at_top else np.minimum(*highest)
    overlap = (np.maximum(*lowest) <= np.minimum(*highest)) & (ours.scale > 0) & (theirs.scale > 0)
    with np.errstate(all="ignore"):
        values = np.where(overlap, theirs.flops_for(shared) / ours.flops_for(shared), np.nan)
    # Where one's smallest size beats the other's largest, all that is known is the ratio of those two sizes.
    at_least = np.where(highest[0] < lowest[1], against.flops[-1] / model.flops[0], 0.0)
    at_most = np.where(highest[1] < lowest[0], against.flops[0] / model.flops[-1], np.inf)
    known = ~np.isnan(values)
    return values, np.where(known, values, at_least), np.where(known, values, at_most)


def _crossing(model: Ladder, against: Ladder) -> float | None:
    assert model.fit and against.fit
    grid = np.geomspace(max(model.flops[0], against.flops[0]), min(model.flops[-1], against.flops[-1]), 500)
    ahead = np.array([model.fit.loss_at(flops)[0] < against.fit.loss_at(flops)[0] for flops in grid])
    changes = np.flatnonzero(ahead[1:] != ahead[:-1])
    return float(grid[changes[-1] + 1]) if len(changes) else None


def epochs(row: Row) -> float:
    return (row.mean("tokens_trained") or 0) / row.data.tokens["train"]


@dataclass
class Ladders:
    table: Table  # says what data they are of
    ladders: list[Ladder]  # the first is set against the others

    @cached_property
    def multipliers(self) -> list[Multiplier]:
        return [multiplier(self.ladders[0], other) for other in self.ladders[1:]]


def gather_ladders(records: Iterable[Record], stale: Collection[str] = ()) -> list[Ladders]:
    """One for each table's data. The ladders keep the order of the records."""
    found = gather_series(records, "rung", stale)
    return [Ladders(table, [Ladder(rungs) for rungs in series]) for table, series in found]
