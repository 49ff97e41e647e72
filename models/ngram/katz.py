"""Back-off with Good-Turing discounts (Katz, 1987)."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
from msgspec import Meta

from benchmark.models.ngram.base import CountModel
from benchmark.models.ngram.engine.levels import Counts, Level, NgramBlock
from benchmark.models.ngram.engine.trie import Trie
from benchmark.models.ngram.unigram import word_frequencies

FALLBACK_DISCOUNT = 0.5


class Katz(CountModel):
    """Katz back-off: Good-Turing discounts pay for the n-grams that train lacks.

    Takes `vocab_size`, `order` (words in the longest n-gram) and `max_discounted`.
    """

    name = "katz"
    interpolates = False
    precision = np.float64  # back-off factors divide by 1 - (a sum of weights), which can be tiny

    @dataclass(frozen=True)
    class Settings(CountModel.Settings):
        order: int = 3
        # Higher counts are trusted as they are.
        max_discounted: Annotated[int, Meta(ge=2, le=100, description="2 to 100")] = 10

    settings: Settings

    def smooth(self, counts: Counts, tokens: np.ndarray) -> list[Level]:
        levels, fell_back = [counts.weigh(0, word_frequencies, self.precision)], []
        for level in range(1, len(counts.levels)):
            discounts = good_turing_discounts(counts.counts_of_counts(level, self.settings.max_discounted + 1))
            if discounts is None:
                discounts = np.array([0, FALLBACK_DISCOUNT])
                if len(counts.levels[level]):
                    fell_back.append(f"{level + 1}-grams")
            rule = partial(_back_off, counts.trie, level, levels[-1].weights, discounts)
            levels.append(counts.weigh(level, rule, self.precision))
        self.note_fixed_discount("Good-Turing", fell_back, FALLBACK_DISCOUNT)
        return levels


def good_turing_discounts(counts_of_counts: np.ndarray) -> np.ndarray | None:
    """What is taken from a count of 0, 1, 2...; the last entry, 0, serves all higher counts.

    Fewer counts are discounted if that is what it takes to leave each of them above 0 and below itself.
    """
    n = counts_of_counts
    for highest in range(len(n) - 2, 1, -1):
        if not n[1 : highest + 2].all():
            continue
        trusted = (highest + 1) * n[highest + 1] / n[1]
        if trusted >= 1:
            continue
        counts = np.arange(1, highest + 1)
        taken = (counts - (counts + 1) * n[counts + 1] / n[counts]) / (1 - trusted)
        if ((taken > 0) & (taken < counts)).all():
            return np.array([0, *taken, 0])
    return None


def _back_off(trie: Trie, level: int, lower_weights: np.ndarray, discounts: np.ndarray, block: NgramBlock) -> Level:
    # A context that every word has followed has no use for spare mass, and keeps its counts.
    lacks_words = np.bincount(block.owners) < trie.vocab_size
    taken = discounts.take(block.counts, mode="clip") * lacks_words[block.owners]
    spare = block.sum_by_context(taken)
    # One whose counts are all trusted would leave the other words nothing: it gets one more observation, for them.
    extra = lacks_words & (spare == 0)
    totals = block.totals + extra

    shortened = trie.locate(trie.spell(level, block.rows)[:, 1:])
    lower_unseen = 1 - block.sum_by_context(lower_weights[shortened])
    backoffs = np.divide((spare + extra) / totals, lower_unseen, out=np.ones(len(totals)), where=lacks_words)
    return Level((block.counts - taken) / totals[block.owners], backoffs)
