"""A small Triton layer for `make gpu-check`."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

_BLOCK = 4096


@triton.jit
def _shift_kernel(source: tl.tensor, target: tl.tensor, length: tl.int32, by: tl.int32, block: tl.constexpr) -> None:
    row, at = tl.program_id(0) * length, tl.program_id(1) * block + tl.arange(0, block)
    values = tl.load(source + row + at - by, mask=(at - by >= 0) & (at - by < length) & (at < length), other=0.0)
    tl.store(target + row + at, values, mask=at < length)


def _shifted(x: Tensor, positions: int) -> Tensor:
    x, length = x.contiguous(), x[0].numel()
    y = torch.empty_like(x)
    _shift_kernel[len(x), triton.cdiv(length, _BLOCK)](x, y, length, positions * x.shape[2], _BLOCK)
    return y


class _Shift(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return _shifted(x, 1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return _shifted(grad, -1)


class TritonShift(nn.Module):
    """Mixes each position with the one before it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.out = nn.Linear(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(torch.cat([x, _Shift.apply(x)], dim=-1))
