"""Linear interpolation of relative frequencies (Jelinek and Mercer, 1980)."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
from msgspec import Meta

from benchmark.models.base.language_model import END
from benchmark.models.ngram.base import CountModel
from benchmark.models.ngram.engine.levels import Counts, Level, NgramBlock

MAX_HELD_OUT = 200_000  # tokens: plenty for some tens of weights
BUCKETS = 16  # contexts seen once, 2-3 times, 4-7 times...
MAX_STEPS = 200
TOLERANCE = 1e-6  # nats a token gained in one step of EM


class Interpolated(CountModel):
    """Relative frequencies of every order, mixed with weights that EM fits on text held out from train.

    Takes `vocab_size`, `order` (words in the longest n-gram), `held_out` and `by_count`.
    """

    name = "interpolated"

    @dataclass(frozen=True)
    class Settings(CountModel.Settings):
        order: int = 5
        # The share of train, from its end, on which the weights are fitted.
        held_out: Annotated[float, Meta(gt=0, lt=1, description="a share between 0 and 1, such as 0.1")] = 0.1
        by_count: bool = True  # weights depend on how often the context was seen, and not on its length alone

    settings: Settings

    def smooth(self, counts: Counts, tokens: np.ndarray) -> list[Level]:
        held_out = _last_lines(tokens, min(MAX_HELD_OUT, int(self.settings.held_out * len(tokens))))
        if len(held_out):
            frequencies, totals = _as_if_uncounted(counts, held_out, len(tokens))
            shares = fit_shares(frequencies, self._buckets(totals), totals > 0, 1 / self.vocab_size)
        else:
            shares = np.full((len(counts.levels), BUCKETS), 0.5)
            self.notes.append("Train is too short to hold a line out: the weights are fixed at 0.5, not fitted.")
        return [counts.weigh(level, partial(self._mix, own), self.precision) for level, own in enumerate(shares)]

    def _buckets(self, totals: np.ndarray) -> np.ndarray:
        return np.clip(np.frexp(totals)[1] - 1, 0, BUCKETS - 1 if self.settings.by_count else 0)

    def _mix(self, shares: np.ndarray, block: NgramBlock) -> Level:
        kept = shares[self._buckets(block.totals)]
        return Level(block.counts * (kept / block.totals)[block.owners], 1 - kept)


def _last_lines(tokens: np.ndarray, most: int) -> np.ndarray:
    """The whole lines among the last `most` tokens."""
    tail = tokens[len(tokens) - most - 1 :]
    return tail[np.argmax(tail == END) + 1 :]


def _as_if_uncounted(counts: Counts, held_out: np.ndarray, train_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Relative frequency and context count [level, token] of the held-out tokens, in the rest of train.

    Taking their own counts away gives the same as counting the rest apart, and spares a second pass.
    """
    contexts = counts.trie.contexts(np.roll(held_out, 1)[None])[0].T
    ngrams, totals = np.zeros(contexts.shape), np.zeros(contexts.shape)
    for level, rows in enumerate(contexts):
        inside = np.flatnonzero(rows >= 0)
        found = counts.trie.find(level, rows[inside], held_out[inside])
        ngrams[level, inside] = counts.levels[level][found] - _repeats(found)
        seen = counts.levels[level - 1][rows[inside]] if level else train_size
        totals[level, inside] = seen - _repeats(rows[inside])
    return ngrams / np.maximum(totals, 1), totals


def _repeats(values: np.ndarray) -> np.ndarray:
    _, inverse, times = np.unique(values, return_inverse=True, return_counts=True)
    return times[inverse]


def fit_shares(frequencies: np.ndarray, buckets: np.ndarray, seen: np.ndarray, floor: float) -> np.ndarray:
    """EM for the share [level, bucket] that a context keeps for itself; the rest goes to the level below.

    The arguments are [level, token]. A level whose context is not `seen` passes everything down.
    """
    order, size = frequencies.shape
    shares = np.full((order, BUCKETS), 0.5)
    positions = [np.flatnonzero(row) for row in seen]
    levels = [(at, frequencies[level, at], buckets[level, at].astype(np.intp)) for level, at in enumerate(positions)]
    previous = -np.inf
    for _ in range(MAX_STEPS):
        probs, credits = np.full(size, floor), []
        for level, (at, frequency, bucket) in enumerate(levels):
            kept = shares[level][bucket]
            own = kept * frequency
            mixed = np.maximum(own + (1 - kept) * probs[at], np.finfo(float).tiny)
            probs[at] = mixed
            credits.append(own / mixed)
        likelihood = np.log(probs).mean()
        if abs(likelihood - previous) < TOLERANCE:
            break
        previous = likelihood

        unexplained = np.ones(size)  # the posterior that no longer context produced the token
        for level in reversed(range(order)):
            at, _, bucket = levels[level]
            reached = unexplained[at]
            explained = reached * credits[level]
            unexplained[at] = reached - explained
            # One pseudo-observation keeps shares off 0 and 1, and gives an empty bucket its level's share.
            pooled = (explained.sum() + 0.5) / (reached.sum() + 1)
            kept_counts = np.bincount(bucket, explained, BUCKETS) + pooled
            shares[level] = kept_counts / (np.bincount(bucket, reached, BUCKETS) + 1)
    return shares
