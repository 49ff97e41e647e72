"""The counts that all count models share, and the walk that turns them into a model's weights."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from benchmark.models.ngram.engine.trie import Trie
from benchmark.models.ngram.engine.workspace import Workspace


class Level(NamedTuple):
    """A model's numbers for one length of n-gram."""

    weights: np.ndarray  # for each n-gram, the probability that this level gives it
    backoffs: np.ndarray  # for each context, the factor on the level below


class NgramBlock(NamedTuple):
    """Neighbouring n-grams of one level. It has all that follow each of its contexts."""

    rows: slice
    counts: np.ndarray  # for each n-gram
    owners: np.ndarray  # for each n-gram, which of the block's contexts it follows
    totals: np.ndarray  # for each context, the sum of its n-grams' counts

    def sum_by_context(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.owners, values)


@dataclass(frozen=True)
class Counts:
    trie: Trie
    levels: list[np.ndarray]  # a count for each key of the trie
    space: Workspace

    def counts_of_counts(self, level: int, highest: int) -> np.ndarray:
        """Entry r is how many n-grams have the count r, for r up to `highest`."""
        counts = self.levels[level]
        tally = np.zeros(highest + 2, np.int64)
        for start in range(0, len(counts), self.space.block_size):
            capped = np.minimum(counts[start : start + self.space.block_size], highest + 1)
            tally += np.bincount(capped, minlength=highest + 2)
        return tally[:-1]

    def weigh(self, level: int, rule: Callable[[NgramBlock], Level], precision: type) -> Level:
        """Applies a smoothing rule to a whole level, block by block. A context that nothing follows has factor 1."""
        keys, bits = self.trie.keys[level], self.trie.word_bits
        context_count = len(self.trie.keys[level - 1]) if level else 1
        weights, backoffs = self.space.column(precision, len(keys)), self.space.column(precision, context_count)
        for rows in self._blocks(level):
            contexts = (keys[rows] >> bits) - backoffs.length
            is_new = np.diff(contexts, prepend=-1) != 0
            owners = np.cumsum(is_new) - 1
            counts = self.levels[level][rows]
            weighed = rule(NgramBlock(rows, counts, owners, np.bincount(owners, counts)))
            factors = np.ones(contexts[-1] + 1, precision)
            factors[contexts[np.flatnonzero(is_new)]] = weighed.backoffs
            weights.append(weighed.weights)
            backoffs.append(factors)
        backoffs.append(np.ones(context_count - backoffs.length, precision))
        return Level(weights.finish(), backoffs.finish())

    def _blocks(self, level: int) -> Iterator[slice]:
        keys, bits = self.trie.keys[level], self.trie.word_bits
        start = 0
        while start < len(keys):
            last_context = keys[min(start + self.space.block_size, len(keys)) - 1] >> bits
            stop = int(np.searchsorted(keys, (last_context + 1) << bits))
            yield slice(start, stop)
            start = stop
