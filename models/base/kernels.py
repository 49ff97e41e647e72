"""Runs code whose kernels take only a GPU's tensors, or only bfloat16, and never runs it on the meta device."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from benchmark.hardware import is_out_of_memory
from benchmark.models.base.constructor import WIDTH, has_lazy_parameters, without_side_effects
from benchmark.models.base.module_io import call, is_recurrent
from benchmark.models.base.settings import require

HALVES = {torch.bfloat16: "bf16", torch.float16: "fp16"}
NARROW_WIDTHS = (48, 64, 128, 96)  # most numbers of heads divide one of them
_CPU, _GPU = torch.device("cpu"), torch.device("cuda")
_NEEDS_REAL_DEVICE = "It can be counted only on a real device."
ResultT = TypeVar("ResultT")


class AutocastIfNeeded:
    """Runs code as it is until that fails where bfloat16 autocast works, and under autocast from then on."""

    def __init__(self) -> None:
        self.needed_on: set[str] = set()  # kinds of device

    def __deepcopy__(self, memo: Any) -> "AutocastIfNeeded":
        return self  # the probes run copies of a model

    def __call__(self, device: torch.device, run: Callable[[], ResultT]) -> ResultT:
        if device.type in self.needed_on:
            with torch.autocast(device.type, torch.bfloat16):
                return run()
        try:
            return run()
        except Exception as error:
            if is_out_of_memory(error) or not _works(run, torch.autocast(device.type, torch.bfloat16)) or _works(run):
                raise  # the last is a fault that came only once
        self.needed_on.add(device.type)
        return self(device, run)

    def on_any_device(self, module: nn.Module, run: Callable[[torch.device], ResultT]) -> ResultT:
        """On the CPU or, if that fails, with the module moved to a GPU."""
        try:
            return self(_CPU, lambda: run(_CPU))
        except Exception:
            if not torch.cuda.is_available():
                raise
        module.to(_GPU)
        return self(_GPU, lambda: run(_GPU))

    @torch.no_grad()
    def materialize(self, module: nn.Module, inputs: Tensor) -> None:
        """A lazy module makes its parameters in its first call."""
        if has_lazy_parameters(module):
            require(not is_only_counted(), _NEEDS_REAL_DEVICE)
            self.on_any_device(module, lambda device: call(module, inputs.to(device), is_recurrent(module)))
            module.cpu()


def _works(run: Callable[[], Any], context: Any = None) -> bool:
    with contextlib.suppress(Exception), context or contextlib.nullcontext():
        run()
        return True
    return False


def widened(features: Tensor) -> Tensor:
    """For the softmax, which is scored in float32 whatever came before it."""
    return (
        features.float()
        if features.dtype in HALVES and not torch.is_autocast_enabled(features.device.type)
        else features
    )


def is_only_counted() -> bool:
    """Whether models are being built on the meta device. A Triton kernel would be launched on its null pointers."""
    return torch.get_default_device().type == "meta"


def from_narrow_twin(model: Any, name: str) -> Any:
    """An attribute that only running the model can give, from a real one that differs in its width alone."""
    kind: Any = type(model)
    settings = dataclasses.asdict(model.settings)
    own = [key for key in model.constructor.defaults if WIDTH.fullmatch(key)]
    widths = (model.width_setting,) if model.width_setting else tuple(own)
    others = tuple((key, value) for key, value in settings.items() if key not in widths)
    found = _of_twin(kind, model.vocab_size, others, widths, name)
    require(found is not None, _NEEDS_REAL_DEVICE)
    return found


@functools.lru_cache(maxsize=256)
def _of_twin(kind: Any, vocab_size: int, others: tuple[Any, ...], widths: tuple[str, ...], name: str) -> Any:
    for width in NARROW_WIDTHS if widths else ():
        with contextlib.suppress(Exception), without_side_effects(), torch.device("cpu"):
            return getattr(kind(vocab_size, **dict(others), **dict.fromkeys(widths, width)), name)
    return None
