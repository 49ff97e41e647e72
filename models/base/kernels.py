"""Runs code whose kernels take only a GPU's tensors, or only bfloat16."""

import contextlib
import re
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from benchmark.errors import ModelError
from benchmark.hardware import is_out_of_memory

HALVES = {torch.bfloat16: "bf16", torch.float16: "fp16"}
_CPU, _GPU = torch.device("cpu"), torch.device("cuda")
ResultT = TypeVar("ResultT")


class AutocastIfNeeded:
    """Runs code as it is until that fails where bfloat16 autocast works, and under autocast from then on."""

    def __init__(self) -> None:
        self.needed_on: set[str] = set()  # kinds of device

    def __deepcopy__(self, memo: Any) -> "AutocastIfNeeded":
        return self  # the probes run copies of a model

    def __call__(self, device: torch.device, run: Callable[[], ResultT]) -> ResultT:
        if device.type in self.needed_on:
            with _autocast(device):
                return run()
        try:
            return run()
        except ModelError:  # the harness's own complaint
            raise
        except Exception as error:
            if is_out_of_memory(error) or not _works(run, _autocast(device)) or _works(run):
                raise  # the last is a fault that came only once
        self.needed_on.add(device.type)
        return self(device, run)

    def on_any_device(self, module: nn.Module, run: Callable[[torch.device], ResultT]) -> ResultT:
        """On the CPU or, if that fails, with the module moved to a GPU."""
        try:
            return self(_CPU, lambda: run(_CPU))
        except Exception as error:
            # On a GPU, an index that is out of range would ruin the context.
            is_own_fault = isinstance(error, IndexError | ModelError) or re.search("out of (range|bounds)", str(error))
            if is_own_fault or not torch.cuda.is_available():
                raise
        module.to(_GPU)
        return self(_GPU, lambda: run(_GPU))


def _autocast(device: torch.device) -> torch.autocast:
    """Inside another autocast, its cache would keep the weights of every copy of a model."""
    return torch.autocast(device.type, torch.bfloat16, cache_enabled=False)


def _works(run: Callable[[], Any], context: Any = None) -> bool:
    with contextlib.suppress(Exception), context or contextlib.nullcontext():
        run()
        return True
    return False


def widened(features: Tensor) -> Tensor:
    """For the softmax, which is scored in float32 whatever came before it."""
    is_narrow = features.dtype in HALVES and not torch.is_autocast_enabled(features.device.type)
    return features.float() if is_narrow else features
