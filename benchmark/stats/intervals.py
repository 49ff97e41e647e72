"""95% intervals for a loss per token or per byte. docs/statistics.md gives the method and its coverage."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

TAIL = 0.025
RESAMPLES = 2000
FEWEST_TO_RESAMPLE = 10  # with fewer units, resamples of near-equal values blow the studentised bootstrap up
MOST_TO_RESAMPLE = 400
# The standard deviation of test loss between seeds, as a share of the loss, pooled over the eight neural baselines on
# sotu and ptb at `quick`. `python -m tools.simulate_study` measures it.
SEED_SPREAD = 0.0021
SEED_SPREAD_FREEDOM = 16  # half of the pool's 32, since its models are not equally noisy


class Spread(NamedTuple):
    """How much the difference between two models of one seed usually varies, under the `window` context."""

    share: float  # its standard deviation, as a share of the loss
    freedom: int  # the degrees of freedom that this counts for, beside those of the seeds at hand


PAIRED_SPREAD = Spread(0.0022, 1)  # measured on two-layer models trained on 1M tokens, and assumed elsewhere
STUDY_SPREAD = Spread(0.0019, 4)  # at the default setting, pooled over the exam's pairs


class Interval(NamedTuple):
    low: float
    high: float

    def widened(self, estimate: float, margin: float) -> "Interval":
        """With an independent source of noise added in quadrature."""
        # Each margin keeps its own t quantile. Pooled degrees of freedom cover too little when seeds agree by luck.
        below, above = math.hypot(estimate - self.low, margin), math.hypot(self.high - estimate, margin)
        return Interval(estimate - below, estimate + above)


Difference = tuple[float, Interval | None]  # in nats, with its bounds


def interval(nats: ArrayLike, sizes: ArrayLike, seed_noise: float = 0.0, tail: float = TAIL) -> Interval | None:
    """Bounds sum(nats) / sum(sizes) over units. For a paired difference, `nats` holds differences.

    None where fewer than two units have any text.
    """
    losses, weights = np.asarray(nats, dtype=np.float64), np.asarray(sizes, dtype=np.float64)
    if np.count_nonzero(weights) < 2:
        return None
    estimate = float(losses.sum() / weights.sum())
    below, above = _unit_margins(losses - estimate * weights, weights, tail)
    return Interval(estimate - below, estimate + above).widened(estimate, seed_noise)


def seed_margin(losses: Sequence[float]) -> float:
    """Half the width of Student's interval for the mean over seeds; 0 for one seed."""
    return _t(len(losses) - 1) * math.sqrt(_variance_of_mean(losses)) if len(losses) > 1 else 0.0


def seed_margin_between(a: Sequence[float], b: Sequence[float]) -> float:
    """The same for the difference between two trained models. One with a single seed borrows the other's spread."""
    few, many = sorted((a, b), key=len)
    if len(few) == 1:
        return seed_margin(many) * math.sqrt(len(many) + 1)
    first, second = _variance_of_mean(a), _variance_of_mean(b)
    if len(a) != len(b) or len(a) == 2 or first + second == 0:  # where Welch's test covers too little
        return math.hypot(seed_margin(a), seed_margin(b))
    freedom = (len(a) - 1) * (first + second) ** 2 / (first**2 + second**2)
    return _t(freedom) * math.sqrt(first + second)


def assumed_seed_margin(losses: Sequence[float]) -> float:
    """For the difference between models of one seed each, which are taken to be as noisy as the baselines."""
    return _t(SEED_SPREAD_FREEDOM) * SEED_SPREAD * math.hypot(*losses)


def moderated_seed_margin(sides: Sequence[Sequence[float]], tail: float = TAIL) -> float:
    """For the difference between models of few seeds: a moderated t interval.

    The baselines' spread counts as one more degree of freedom on each side. More would hide a noisier model's own.
    """
    if not sides:
        return 0.0
    error = math.sqrt(sum(map(moderated_variance_of_mean, sides)))
    return _t(min(map(len, sides)), tail) * error


def paired_seed_margin(ours: Sequence[float], theirs: Sequence[float], usual: Spread, tail: float = TAIL) -> float:
    """The same over the differences of paired seeds, whose variance is pooled with the usual one."""
    count, freedom = len(ours), usual.freedom + len(ours) - 1
    squares = usual.freedom * (usual.share * np.mean(theirs)) ** 2 + count * np.var(np.subtract(ours, theirs))
    return _t(freedom, tail) * math.sqrt(squares / freedom / count)


def moderated_variance_of_mean(losses: Sequence[float]) -> float:
    return float((SEED_SPREAD * np.mean(losses)) ** 2 / len(losses) + np.var(losses)) / len(losses)


def _variance_of_mean(values: Sequence[float]) -> float:
    return float(np.var(values, ddof=1)) / len(values)


def _t(freedom: float, tail: float = TAIL) -> float:
    return float(stdtrit(freedom, 1 - tail))


def _unit_margins(residuals: np.ndarray, weights: np.ndarray, tail: float) -> tuple[float, float]:
    """How far the interval reaches below and above the estimate, from the choice of units alone."""
    shares = weights / weights.sum()
    # A long unit pulls the estimate to itself and so hides part of its residual; 1 - share gives that back.
    error = math.sqrt(np.sum(residuals**2 / (1 - shares))) / float(weights.sum())
    below = above = _t(_degrees_of_freedom(shares), tail)
    if error > 0 and len(weights) >= FEWEST_TO_RESAMPLE:
        low, high = _bootstrap_quantiles(residuals, weights, tail)
        below, above = max(below, high), max(above, -low)
    return below * error, above * error


def _degrees_of_freedom(shares: np.ndarray) -> float:
    """Satterthwaite's, if every unit's mean loss is equally noisy. n - 1 for equal units, fewer when some dominate."""
    scale = shares**2 / (1 - shares)
    squares = np.sum(shares**2)
    total, first, second = scale.sum(), scale @ shares, scale @ shares**2
    # Residual means have covariance I + C, where C[i, j] = squares - shares[i] - shares[j].
    diagonal = squares - 2 * shares
    trace = scale @ (1 + diagonal)
    cross = (squares * total) ** 2 - 4 * squares * total * first + 2 * total * second + 2 * first**2
    return max(1.0, float(trace**2 / (scale**2 @ (1 + 2 * diagonal) + cross)))


def _bootstrap_quantiles(residuals: np.ndarray, weights: np.ndarray, tail: float) -> tuple[float, float]:
    """The tails of the studentised estimate over resampled units, which follow a skewed loss as t cannot."""
    if len(weights) > MOST_TO_RESAMPLE:  # joining neighbours keeps the skew of the sum, and bounds the cost
        starts = np.arange(MOST_TO_RESAMPLE) * len(weights) // MOST_TO_RESAMPLE
        residuals, weights = np.add.reduceat(residuals, starts), np.add.reduceat(weights, starts)
    columns = np.stack([residuals, weights, residuals**2, residuals * weights, weights**2], axis=1)
    residual, weight, residual_square, product, weight_square = (_draw_counts(len(weights)) @ columns).T
    shift = residual / np.maximum(weight, 1)
    spread = residual_square - 2 * shift * product + shift**2 * weight_square
    usable = spread > 1e-9 * residual_square
    if not usable.any():
        return 0.0, 0.0
    low, high = np.quantile(residual[usable] / np.sqrt(spread[usable]), [tail, 1 - tail])
    return float(low), float(high)


@functools.lru_cache(maxsize=4)
def _draw_counts(units: int) -> np.ndarray:
    """How often each resample holds each unit. Seeded, so that the same records give the same board."""
    draws = np.random.default_rng(0).integers(units, size=(RESAMPLES, units)) + units * np.arange(RESAMPLES)[:, None]
    return np.bincount(draws.ravel(), minlength=RESAMPLES * units).reshape(RESAMPLES, units).astype(np.float64)
