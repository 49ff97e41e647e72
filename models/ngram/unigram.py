"""The model without context."""

from dataclasses import dataclass

import numpy as np

from benchmark.models.base.settings import require
from benchmark.models.ngram.base import CountModel
from benchmark.models.ngram.engine.levels import Counts, Level, NgramBlock


class Unigram(CountModel):
    """Word frequencies alone; a word that train lacks counts as seen once.

    Takes `vocab_size` alone.
    """

    name = "unigram"

    @dataclass(frozen=True)
    class Settings(CountModel.Settings):
        order: int = 1

        def __post_init__(self) -> None:
            super().__post_init__()
            require(self.order == 1, f"order is {self.order}, but can only be 1. For more, use kneser-ney.")

    settings: Settings

    def smooth(self, counts: Counts, tokens: np.ndarray) -> list[Level]:
        return [counts.weigh(0, word_frequencies, self.precision)]


def word_frequencies(block: NgramBlock) -> Level:
    counts = np.maximum(block.counts, 1)
    return Level(counts / counts.sum(), np.zeros(1))
