"""What layers need to run fast under `torch.compile` on a CPU."""

import torch
from torch import Tensor


def is_compiled_for_cpu(x: Tensor) -> bool:
    return torch.compiler.is_compiling() and x.is_cpu


def stored(x: Tensor) -> Tensor:
    """The same values. The compiler computes them once, and not again inside each loop that reads them."""
    if not is_compiled_for_cpu(x):
        return x
    x = x.contiguous()
    return x.as_strided(x.shape, x.stride())  # this view needs real memory
