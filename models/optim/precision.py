"""Where training may use bfloat16, and how scoring keeps to float32."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only
from torch.utils.hooks import RemovableHandle


@functools.cache
def has_fast_bf16(device_type: str) -> bool:
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device_type == "cpu":
        # Without these instructions bfloat16 is emulated, and slower than float32.
        return bool(torch.cpu._is_avx512_bf16_supported()) and torch.backends.mkldnn.is_available()
    return False


def compute_dtype(tensor: torch.Tensor) -> torch.dtype:
    """The type that autocast would multiply this tensor in."""
    kind = tensor.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else tensor.dtype


def keep_recurrences_in_float32(model: nn.Module, device_type: str) -> list[RemovableHandle]:
    suspended: list[torch.autocast] = []

    def widened(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.float() if tensor.is_floating_point() else tensor

    def before(module: nn.Module, args: Any, kwargs: Any) -> Any:
        suspended.append(torch.autocast(device_type, enabled=False))
        suspended[-1].__enter__()
        return tree_map_only(torch.Tensor, widened, (args, kwargs))

    def after(module: nn.Module, args: Any, output: Any) -> None:
        suspended.pop().__exit__(None, None, None)

    layers = [module for module in model.modules() if isinstance(module, nn.RNNBase)]
    return [layer.register_forward_pre_hook(before, with_kwargs=True) for layer in layers] + [
        layer.register_forward_hook(after, always_call=True) for layer in layers
    ]


@contextlib.contextmanager
def true_float32() -> Iterator[None]:
    """Switches TF32 off. torch has two interfaces for that, and raises in a model that finds them at odds."""
    backends: Any = torch.backends
    kernels = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    kernels += [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
    before = [kernel.fp32_precision for kernel in kernels]
    matmul = "medium" if backends.mkldnn.matmul.fp32_precision == "bf16" else "high"
    matmul = matmul if backends.cuda.matmul.fp32_precision == "tf32" else "highest"
    cudnn_allowed = backends.cudnn.conv.fp32_precision == "tf32"
    torch.set_float32_matmul_precision("highest")
    backends.cudnn.allow_tf32 = False
    for kernel in kernels:
        kernel.fp32_precision = "ieee"
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(matmul)
        backends.cudnn.allow_tf32 = cudnn_allowed
        for kernel, precision in zip(kernels, before, strict=True):
            kernel.fp32_precision = precision
