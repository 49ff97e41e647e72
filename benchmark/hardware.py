"""Chooses the devices of a run, and names the hardware and libraries behind a result. Imports torch late."""

import contextlib
import functools
import os
import platform
import resource
import sys
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

from benchmark.common.formatting import counted
from benchmark.errors import UsageError

if TYPE_CHECKING:
    import torch


def describe(device: "torch.device") -> str:
    import torch
    from torch import distributed

    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    elif device.type == "mps":
        name = "Apple GPU"
    else:
        name = f"{_processor()}, {counted(torch.get_num_threads(), 'threads')}"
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


def choose_devices(asked: str) -> list[str]:
    """One entry for each worker: `cpu`, `mps`, or `cuda:ID` with the ID as CUDA_VISIBLE_DEVICES spells it."""
    names = [name.strip().lower() for name in asked.split(",")]
    if set(names) == {"cpu"}:
        return names
    gpus, has_mps = _visible()
    if names == ["auto"]:
        return gpus or ["mps" if has_mps else "cpu"]
    if names == ["mps"] and has_mps:
        return names
    if names in (["cuda"], ["gpu"]) and gpus:
        return gpus
    indices = [name.removeprefix("cuda:") for name in names]
    if not all(index.isdecimal() and int(index) < len(gpus) for index in indices) or len(set(indices)) < len(indices):
        choices = ["auto", "cpu", "cpu,cpu for two workers", *(["mps"] if has_mps else [])]
        here = (
            f"GPUs 0 to {len(gpus) - 1} are visible, so name each once, as in 0,1" if gpus else "No CUDA GPU is visible"
        )
        raise UsageError(f"--devices {asked} cannot be used. {here}. Other choices: {'; '.join(choices)}.")
    return [gpus[int(index)] for index in indices]


def _visible() -> tuple[list[str], bool]:
    import torch

    count = torch.cuda.device_count()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    ids = [name.strip() for name in listed.split(",")][:count] if listed else [str(index) for index in range(count)]
    return [f"cuda:{name}" for name in ids], torch.backends.mps.is_available()


def cpu_threads() -> int:
    """Physical cores that this process may use, or OMP_NUM_THREADS."""
    import psutil

    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(asked):
        return int(asked)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, psutil.cpu_count(logical=False) or allowed)


def peak_memory(device: "torch.device | None" = None) -> int:
    """The most bytes that this process has held: on a CUDA device, or else in main memory."""
    if device is not None and device.type == "cuda":
        import torch

        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
