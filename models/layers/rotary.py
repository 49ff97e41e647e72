"""Rotary positions (Su et al., 2021)."""

import torch
from torch import Tensor

_BASE = 1000


def rotary_table(length: int, head_size: int, device: torch.device | None = None) -> Tensor:
    """Cosines and signed sines, as [2, length, head_size]."""
    rates = _BASE ** (-torch.arange(0, head_size, 2, device=device) / head_size)
    angles = torch.outer(torch.arange(length, device=device), rates)
    return torch.stack([angles.cos().repeat(1, 2), torch.cat([-angles.sin(), angles.sin()], dim=1)])


def rotate(x: Tensor, table: Tensor) -> Tensor:
    """Turns [batch, time, heads, head_size] by a table of as many positions."""
    cos, sin = table[:, :, None].to(x.dtype)
    return x * cos + x.roll(x.shape[-1] // 2, -1) * sin
