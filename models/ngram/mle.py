"""The unsmoothed n-gram model, which shows why the others smooth."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmark.errors import ModelError
from benchmark.models.ngram.base import CountModel
from benchmark.models.ngram.engine.levels import Counts, Level, NgramBlock
from benchmark.models.ngram.engine.trie import UNSEEN


class MLE(CountModel):
    """Relative frequencies with no smoothing: an n-gram that train lacks has probability zero.

    Takes `vocab_size` and `order` (words in the longest n-gram).
    """

    name = "mle"
    interpolates = False

    @dataclass(frozen=True)
    class Settings(CountModel.Settings):
        order: int = 2

    settings: Settings

    def smooth(self, counts: Counts, tokens: np.ndarray) -> list[Level]:
        return [counts.weigh(level, _relative_frequencies, self.precision) for level in range(len(counts.levels))]

    def has_seen(self, features: Tensor) -> Tensor:
        """Whether train holds each whole context. After any other, every word has probability zero."""
        contexts = features.cpu().numpy()
        seen = (contexts != UNSEEN).all(axis=-1)
        if self.settings.order > 1:  # every word has a row, but only one that something followed has the factor 0
            seen &= self.table.levels[1].backoffs[contexts[..., 1]] == 0
        return torch.as_tensor(seen)

    def log_probs(self, features: Tensor) -> Tensor:
        return super().log_probs(features).masked_fill_(~self.has_seen(features)[:, None], -math.inf)

    def target_log_probs(self, features: Tensor, targets: Tensor) -> Tensor:
        return super().target_log_probs(features, targets).masked_fill_(~self.has_seen(features), -math.inf)

    def write_arpa(self, path: Path, pieces: list[str]) -> None:
        raise ModelError(
            "mle does not back off, so it has no ARPA form. Export kneser-ney, katz, interpolated or unigram."
        )


def _relative_frequencies(block: NgramBlock) -> Level:
    return Level(block.counts / block.totals[block.owners], np.zeros(len(block.totals)))
