"""Which devices gain from bfloat16."""

import functools

import torch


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
