"""Runs a model in wider floats than it asks for, to tell rounding from a real dependence."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from benchmark.models.base.language_model import LanguageModel

_HALVES = (torch.float16, torch.bfloat16)
_CASTS = (Tensor.half, Tensor.bfloat16, Tensor.float)


def widen(model: LanguageModel) -> LanguageModel:
    return model.float() if model.device.type == "mps" else model.double()


class Float64Mode(TorchFunctionMode):
    """Within it, every operation takes and gives the device's widest floats, whatever casts or autocast say."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device_type = device.type
        self.real = torch.float32 if device.type == "mps" else torch.float64

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _CASTS:
            return args[0].to(self.real)
        with torch.autocast(self.device_type, enabled=False):
            result = func(*self._widen(args), **{key: self._widen(value) for key, value in (kwargs or {}).items()})
        return self._widen(result) if isinstance(result, Tensor) else result

    def _widen(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self._widen, value))
        if isinstance(value, Tensor):
            return value.to(self._widen(value.dtype))
        if isinstance(value, torch.dtype) and (value.is_floating_point or value.is_complex):
            return self.real.to_complex() if value.is_complex else self.real
        return value


class NoticeHalfPrecision(TorchFunctionMode):
    seen = False

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.seen |= isinstance(result, Tensor) and result.dtype in _HALVES
        return result
