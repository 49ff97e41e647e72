"""A linear layer and its softmax loss in one, worked in slices so that a batch's logits never exist at once.

The libraries that fuse these need Triton and a GPU. This runs on any device.
"""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from benchmark.models.optim.precision import compute_dtype

# Logits in one slice: what stays in a CPU's cache, or what keeps a GPU busy.
SLICE_ELEMENTS = {"cpu": 2**22, "other": 2**27}
_TILE_ELEMENTS = 2**20
# The inner size of a product. Before torch 2.14, an M1 or M2 gives wrong sums from 32,767.
LONGEST_SUM = 32_704
_ENOUGH_ROWS = 384
_SHAPE_STEP = 32  # MPS keeps a graph for each shape, and a CPU a kernel, so rows are padded to few sizes
NEVER = -1e4  # the logit of a padding class
_BITS_PER_NAT = 1 / math.log(2)
_LARGEST_EXPONENT = 90  # keeps training finite when a target is over 62 nats behind; scoring has no such limit


@contextlib.contextmanager
def small_slices() -> Iterator[None]:
    """A CPU's on every device, so that the memory which is measured is the model's."""
    large, SLICE_ELEMENTS["other"] = SLICE_ELEMENTS["other"], SLICE_ELEMENTS["cpu"]
    try:
        yield
    finally:
        SLICE_ELEMENTS["other"] = large


def slice_rows(classes: int, device: torch.device) -> int:
    rows = SLICE_ELEMENTS.get(device.type, SLICE_ELEMENTS["other"]) // classes
    # Each slice reads the whole table, so for a large one a few hundred rows matter more than the cache.
    return min(LONGEST_SUM, max(32, max(rows, min(_ENOUGH_ROWS, 4 * rows)) // 32 * 32))


def logits_of(hidden: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`functional.linear`, whose backward pass would sum over the whole vocabulary at once."""
    if len(weight) <= LONGEST_SUM or not torch.is_grad_enabled():
        return functional.linear(hidden, weight, bias)
    parts = zip(weight.split(LONGEST_SUM), bias.split(LONGEST_SUM), strict=True)
    return torch.cat([functional.linear(hidden, *part) for part in parts], dim=-1)


def linear_log_probs(hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """The exact log-probability of each target."""
    if hidden.is_cpu and not torch.is_grad_enabled() and compute_dtype(weight) == hidden.dtype == torch.float32:
        result = _tiled_log_probs(hidden, weight, bias, targets)
        if result.isfinite().all():
            return result
    count, rows = len(targets), slice_rows(len(weight), hidden.device)
    hidden, targets = _padded(hidden, targets, -count % _SHAPE_STEP)
    parts = [
        logits_of(part, weight, bias).float().log_softmax(1).gather(1, wanted[:, None])[:, 0]
        for part, wanted in zip(hidden.split(rows), targets.split(rows), strict=True)
    ]
    return torch.cat(parts)[:count]


def _tiled_log_probs(hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """Sums each word's odds against the target, in tiles that stay in the cache. It overflows past 88 nats."""
    ones, own = hidden.new_ones(len(hidden), 1), (hidden * weight[targets]).sum(1) + bias[targets]
    exponents = torch.cat([hidden, ones, -own[:, None]], dim=1) * _BITS_PER_NAT
    table = torch.cat([weight, bias[:, None], weight.new_ones(len(weight), 1)], dim=1)
    tiles = table.split(max(256, _TILE_ELEMENTS // max(1, len(hidden))))
    odds = torch.stack([(exponents @ tile.T).exp2_().sum(1) for tile in tiles]).sum(0)
    return -odds.log().clamp_min(0)


def _padded(hidden: Tensor, targets: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    return functional.pad(hidden, (0, 0, 0, rows)), functional.pad(targets, (0, rows))


def linear_cross_entropy(hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, scale: float) -> Tensor:
    """The summed loss, times `scale`."""
    dtype = compute_dtype(weight)
    if dtype == torch.float16:  # too narrow a range for odds
        dtype = torch.float32
    with torch.autocast(hidden.device.type, enabled=False):
        return _LinearCrossEntropy.apply(hidden, weight, bias, targets, scale, dtype)


class _LinearCrossEntropy(torch.autograd.Function):
    """Takes the gradients in the forward pass, while each slice of logits is still at hand.

    Passes over the logits cost as much as the products, so all else is done on the narrow matrices. The bias rides in
    extra columns. So does the target's logit, which is subtracted in place of the row's maximum: each entry is then the
    odds of a word against the target. Their sum is 1 / p(target), and divides the narrow matrices afterwards.
    """

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, scale: float, dtype: torch.dtype
    ) -> Tensor:
        (count, width), words = hidden.shape, len(weight)
        classes = math.ceil(words / 8) * 8  # tensor cores need multiples of 8
        slices = max(1, math.ceil(count / slice_rows(classes, hidden.device)))
        rows = max(1, math.ceil(count / (_SHAPE_STEP * slices))) * _SHAPE_STEP
        hidden, wanted = _padded(hidden, targets, slices * rows - count)
        real = (torch.arange(len(hidden), device=hidden.device) < count)[:, None]
        table = weight.new_empty(classes, (width + 10) // 8 * 8, dtype=dtype)
        table[:words, :width], table[words:], table[:, width + 2 :] = weight, 0, 1
        table[:words, width], table[words:, width] = bias, NEVER
        table[:words, width + 1] = bias - table[:words, width]  # what bfloat16 rounded off
        inputs = functional.pad(hidden.to(weight.dtype), (0, table.shape[1] - width))
        inputs[:, width : width + 2] = 1
        inputs[:, width + 2] = -(hidden * weight[wanted]).sum(1) - bias[wanted]
        exponents = (inputs * _BITS_PER_NAT).to(dtype)
        each_row = torch.arange(rows, device=hidden.device)
        zero = table.new_zeros(())  # assigning a Python number would wait for a GPU

        odds = table.new_empty(rows, classes)
        input_grad, table_grad = torch.empty_like(exponents), torch.empty_like(table)
        totals, hits = inputs.new_empty(2, slices * rows, 1)
        for start in range(0, slices * rows, rows):
            part = slice(start, start + rows)
            torch.mm(exponents[part], table.T, out=odds).clamp_max_(_LARGEST_EXPONENT).exp2_()
            target = (each_row, wanted[part])  # indexed, since `scatter_` would copy the whole slice to float32
            hits[part, 0] = odds[target]
            odds[target] = zero
            others = odds.sum(1)
            totals[part, 0] = others + hits[part, 0]
            odds[target] = -others
            # Assigned, since macOS 14 writes nothing to an `out` that is a slice.
            products = map(torch.mm, odds.split(LONGEST_SUM, dim=1), table.split(LONGEST_SUM))
            input_grad[part] = functools.reduce(torch.add, products)
            table_grad.addmm_(
                odds.T, (inputs[part] * (scale * real[part] / totals[part])).to(dtype), beta=1 if start else 0
            )
        ctx.save_for_backward((input_grad * (scale / totals))[:count, :width], table_grad[:words])
        ctx.hidden_dtype, ctx.weight_dtype = hidden.dtype, weight.dtype
        return torch.where(real, totals / hits, 1).log().sum() * scale

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        hidden_grad, table_grad = ctx.saved_tensors
        width = hidden_grad.shape[1]
        weight_grad = table_grad[:, :width].to(ctx.weight_dtype, copy=True).mul_(grad)
        bias_grad = table_grad[:, width].to(ctx.weight_dtype) * grad
        return (hidden_grad * grad).to(ctx.hidden_dtype), weight_grad, bias_grad, None, None, None
