"""Names the hardware and the libraries that made a result."""

import contextlib
import functools
import platform
from importlib import metadata
from pathlib import Path

import torch
from torch import distributed


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    elif device.type == "mps":
        name = "Apple GPU"
    else:
        threads = torch.get_num_threads()
        name = f"{_processor()}, {threads} thread{'s' * (threads > 1)}"
    return f"{distributed.get_world_size()} x {name}" if distributed.is_initialized() else name


def _processor() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return " ".join(line.partition(":")[2].split())
    return platform.processor() or platform.machine()


@functools.cache
def library_versions() -> dict[str, str]:
    names = ("torch", "pytorch-lightning", "numpy")
    return {"python": platform.python_version(), **{name: metadata.version(name) for name in names}}
