"""Linear attention whose memory decays, a chunk at a time. It serves Mamba-2 and Gated DeltaNet.

Each head has a matrix S. At every position it does

    S = decay * S
    S = S + outer(key, value)                   without `beta`, or by the delta rule:
    S = S + beta * outer(key, value - key @ S)
    output = query @ S

Within a chunk, all the positions are worked out at once by matrix products.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

CHUNK = 64


def chunked_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    log_decay: Tensor,
    memory: Tensor | None = None,
    beta: Tensor | None = None,
    chunk: int = CHUNK,
) -> tuple[Tensor, Tensor]:
    """Returns the outputs, shaped like `value`, and the memory after the last position.

    `query`, `key` and `value` are [batch, heads, time, size]; heads may share one query and key. `log_decay` and
    `beta` (the strength of each write) are [batch, heads, time]. `memory` is [batch, heads, key size, value size].
    """
    dtype = torch.promote_types(value.dtype, torch.float32)  # bfloat16 would round away a slow decay
    query, key, value, log_decay = (part.to(dtype) for part in (query, key, value, log_decay))
    state = value.new_zeros(*value.shape[:2], key.shape[3], value.shape[3]) if memory is None else memory.to(dtype)
    outputs = []
    with torch.autocast(value.device.type, enabled=False):
        for start in range(0, value.shape[2], chunk):
            part = slice(start, start + chunk)
            inputs = [each[:, :, part] for each in (query, key, value, log_decay)]
            output, state = _one_chunk(state, None if beta is None else beta[:, :, part, None].to(dtype), *inputs)
            outputs.append(output)
    return torch.cat(outputs, dim=2), state


def _one_chunk(
    memory: Tensor, beta: Tensor | None, query: Tensor, key: Tensor, value: Tensor, log_decay: Tensor
) -> tuple[Tensor, Tensor]:
    time = value.shape[2]
    total = log_decay.cumsum(2)[..., None]
    from_start = total.exp()
    # between[i, j] is what is left at i of a write at j. Masked before exp, where the future would overflow.
    future = total.new_full((time, time), -torch.inf).triu(1)
    between = (total - total.mT + future).exp()
    if beta is not None:
        # Each write depends on those before it: a triangular system, of which the solver reads the lower part.
        overlaps = (beta * key) @ key.mT * between
        wanted = beta * (value - from_start * (key @ memory))
        value = torch.linalg.solve_triangular(overlaps, wanted, upper=False, unitriangular=True)
    output = from_start * (query @ memory) + (query @ key.mT * between) @ value
    to_end = (total[:, :, -1:] - total).exp()
    return output, from_start[:, :, -1:] * memory + key.mT @ (to_end * value)


class Decay(nn.Module):
    """Each head's step size and log decay at each position, parameterised as in Mamba-2."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.step = nn.Linear(width, heads)
        self.log_rate = nn.Parameter(torch.empty(heads).uniform_(1, 16).log())
        steps = torch.empty(heads).uniform_(math.log(0.001), math.log(0.1)).exp()
        self.step.bias = nn.Parameter(steps.expm1().log())  # the inverse of softplus

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Maps [batch, time, width] to two of [batch, heads, time]."""
        step = functional.softplus(self.step(x).float()).mT
        return step, -self.log_rate.exp()[:, None] * step
