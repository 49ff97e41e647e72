"""A sampled softmax for training: the loss over the step's targets and a draw of the other words.

Each drawn word stands for 1 / chance words, so the normaliser is unbiased. Scoring never uses it.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from benchmark.models.layers.cross_entropy import NEVER, linear_cross_entropy

_FLATTENING = 0.75  # the power of a word's count that sets its chance
_SHAPE_STEP = 64  # samples are padded to a multiple of this, so that kernels meet few shapes


class Sample(NamedTuple):
    words: Tensor  # ascending, then padding
    offsets: Tensor  # to add to their logits


class WordSampler:
    """Draws about `size` words. It works on the host, so that a step never waits for the device."""

    def __init__(self, counts: np.ndarray, size: int) -> None:
        weights = (counts + 0.5) ** _FLATTENING
        # The largest factor that gives `size` words, when chances are capped at 1.
        falling = np.sort(weights)[::-1]
        factors = (size - np.arange(size)) / np.cumsum(falling[::-1])[::-1][:size]
        self.chances = np.minimum(1, weights * factors.max())
        self._marks = np.cumsum(self.chances)

    def draw(self, targets: np.ndarray, seed: list[int], device: torch.device) -> Sample:
        # Evenly spaced points from one random start give each word its chance, with no pass over the vocabulary.
        points = np.arange(np.random.default_rng(seed).random(), self._marks[-1], 1.0)
        words = np.union1d(targets, np.searchsorted(self._marks, points, side="right"))
        offsets = -np.log(self.chances[words]).astype(np.float32)
        offsets[np.searchsorted(words, targets)] = 0  # those are there for certain
        padding = (0, -len(words) % _SHAPE_STEP)
        arrays = np.pad(words, padding, mode="edge"), np.pad(offsets, padding, constant_values=NEVER)
        return Sample(*(torch.from_numpy(array).to(device, non_blocking=device.type == "cuda") for array in arrays))


def sampled_cross_entropy(
    hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, scale: float, sample: Sample
) -> Tensor:
    rows, biases = weight.index_select(0, sample.words), bias.index_select(0, sample.words) + sample.offsets
    return linear_cross_entropy(hidden, rows, biases, torch.searchsorted(sample.words, targets), scale)
