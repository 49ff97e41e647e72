"""Dropout, with masks that are cheap to draw on a CPU."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional


def dropout(x: Tensor, rate: float, training: bool, *, locked: bool = False) -> Tensor:
    """Drops features of `x`. A locked mask is the same at every time step of [batch, time, width]."""
    if not training or not rate:
        return x
    if not locked and x.device.type != "cpu":
        return functional.dropout(x, rate)
    return x * keep_mask((x.shape[0], 1, x.shape[2]) if locked else x.shape, rate, x)


def keep_mask(shape: Sequence[int], rate: float, like: Tensor) -> Tensor:
    """Zeros at the given rate, and elsewhere the factor that keeps the mean."""
    if like.device.type != "cpu" or torch.compiler.is_compiling():
        return functional.dropout(like.new_ones(shape), rate)
    # The CPU's generator is serial, so each 64-bit draw serves four elements.
    size = math.prod(shape)
    draws = torch.empty(math.ceil(size / 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)[:size]
    threshold = min(32767, round(rate * 65536) - 32768)
    return (draws >= threshold).view(shape).to(like.dtype).mul_(1 / (1 - rate))
