"""Interpolated modified Kneser-Ney smoothing (Chen and Goodman, 1998)."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
from msgspec import Meta

from benchmark.models.ngram.base import CountModel
from benchmark.models.ngram.engine.levels import Counts, Level, NgramBlock

FALLBACK_DISCOUNT = 0.75


class KneserNey(CountModel):
    """Modified Kneser-Ney, interpolated and unpruned: the standard n-gram baseline.

    Takes `vocab_size`, `order` (words in the longest n-gram) and `discount`.
    """

    name = "kneser-ney"
    counts_continuations = True

    @dataclass(frozen=True)
    class Settings(CountModel.Settings):
        order: int = 5
        # One fixed discount for every count; 0 estimates three for each length.
        discount: Annotated[float, Meta(ge=0, le=1, description="up to 1, or 0 to estimate it")] = 0.0

    settings: Settings

    def smooth(self, counts: Counts, tokens: np.ndarray) -> list[Level]:
        levels, fell_back = [], []
        for level, ngrams in enumerate(counts.levels):
            discounts = None if self.settings.discount else modified_discounts(counts.counts_of_counts(level, 4))
            if discounts is None:
                discounts = np.array([0, 1, 1, 1]) * (self.settings.discount or FALLBACK_DISCOUNT)
                if len(ngrams) and not self.settings.discount:
                    fell_back.append(f"{level + 1}-grams")
            levels.append(counts.weigh(level, partial(_discount, discounts), self.precision))
        self.note_fixed_discount("Modified", fell_back, FALLBACK_DISCOUNT)
        return levels


def modified_discounts(counts_of_counts: np.ndarray) -> np.ndarray | None:
    """What is taken from a count of 0, 1, 2, and 3 or more. None where the counts give no usable estimate."""
    n = counts_of_counts
    if not n[1:].all():
        return None
    y = n[1] / (n[1] + 2 * n[2])
    discounts = np.array([0, *(count - (count + 1) * y * n[count + 1] / n[count] for count in (1, 2, 3))])
    return discounts if (discounts[1:] > 0).all() else None


def _discount(discounts: np.ndarray, block: NgramBlock) -> Level:
    taken = discounts.take(block.counts, mode="clip")
    return Level((block.counts - taken) / block.totals[block.owners], block.sum_by_context(taken) / block.totals)
