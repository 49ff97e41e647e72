"""Chooses the devices of a run, and names the hardware and libraries behind a result. Imports torch late."""

import contextlib
import functools
import os
import platform
import resource
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from benchmark.common.formatting import counted, duration
from benchmark.errors import UsageError

if TYPE_CHECKING:
    import torch

_GPU_TEST_SECONDS = 300  # importing torch from a network file system can take minutes
_GPU_TEST = """
import torch
try:
    ones = torch.ones(8, 8, device="cuda")
    assert (ones @ ones).sum().item() == 512, "a matrix product came out wrong"
    print(torch.cuda.mem_get_info()[0])
except Exception as error:
    print(str(error).strip().partition("\\n")[0])
"""


def is_out_of_memory(error: Exception) -> bool:
    import torch

    phrases = ("out of memory", "can't allocate memory", "ALLOC_FAILED", "bad_alloc")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(phrase in str(error) for phrase in phrases)


def describe(device: "torch.device") -> str:
    import torch
    from torch import distributed

    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    elif device.type == "mps":
        name = "Apple GPU"
    else:
        name = f"{processor()}, {counted(torch.get_num_threads(), 'threads')}"
    return f"{distributed.get_world_size()} x {name}" if distributed.is_initialized() else name


def processor() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return " ".join(line.partition(":")[2].split())
    return platform.processor() or platform.machine()


@functools.cache
def library_versions() -> dict[str, str]:
    names = ("torch", "pytorch-lightning", "numpy")
    return {"python": platform.python_version(), **{name: metadata.version(name) for name in names}}


def choose_devices(asked: str, flag: str = "--devices") -> list[str]:
    """One entry for each worker: `cpu`, `mps`, or `cuda:ID` with the ID as CUDA_VISIBLE_DEVICES spells it."""
    names = [name.strip().lower() for name in asked.split(",")]
    if set(names) == {"cpu"}:
        return names
    import torch

    gpus, has_mps = visible_gpus(), torch.backends.mps.is_available()
    if names == ["auto"]:
        return _working(gpus) or ["mps" if has_mps else "cpu"]
    if names == ["mps"] and has_mps:
        return names
    if names in (["cuda"], ["gpu"]) and gpus:
        names = [str(index) for index in range(len(gpus))]
    indices = [name.removeprefix("cuda:") for name in names]
    if not all(index.isdecimal() and int(index) < len(gpus) for index in indices) or len(set(indices)) < len(indices):
        choices = ["auto", "cpu", "cpu,cpu for two workers", *(["mps"] if has_mps else [])]
        here = (
            f"GPUs 0 to {len(gpus) - 1} are visible, so name each once, as in 0,1" if gpus else "No CUDA GPU is visible"
        )
        raise UsageError(f"{flag} {asked} cannot be used. {here}. Other choices: {'; '.join(choices)}.")
    chosen = [gpus[int(index)] for index in indices]
    if faults := _faults(chosen):
        raise UsageError(f"{next(iter(faults.values()))} Fix that, or use {flag} auto, which leaves it out.")
    return chosen


def torch_device(name: str) -> "torch.device":
    """An entry of `choose_devices`, as this process numbers it."""
    import torch

    return torch.device("cuda", visible_gpus().index(name)) if name.startswith("cuda") else torch.device(name)


def use_device(asked: str, flag: str = "--devices") -> "torch.device":
    """The first of those asked for, for work in this process. Triton launches its kernels on the current GPU."""
    import torch

    device = torch_device(choose_devices(asked, flag)[0])
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device


def visible_gpus() -> list[str]:
    """Those that the driver lists. They may not work."""
    import torch

    count = torch.cuda.device_count()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    ids = [name.strip() for name in listed.split(",")][:count] if listed else [str(index) for index in range(count)]
    return [f"cuda:{name}" for name in ids]


class GpuTest(NamedTuple):
    free_bytes: int
    error: str | None = None


@functools.cache
def try_gpu(gpu: str) -> GpuTest:
    """In another process, which may crash or hang, and which takes its CUDA context with it when it ends."""
    env = os.environ | {"CUDA_VISIBLE_DEVICES": gpu.removeprefix("cuda:")}
    try:
        command = [sys.executable, "-P", "-c", _GPU_TEST]
        child = subprocess.run(command, env=env, capture_output=True, errors="replace", timeout=_GPU_TEST_SECONDS)
    except subprocess.TimeoutExpired:
        return GpuTest(0, f"a small test on it did not end within {duration(_GPU_TEST_SECONDS)}")
    last_line = child.stdout.strip().rpartition("\n")[2]
    if child.returncode == 0 and last_line.isdecimal():
        return GpuTest(int(last_line))
    return GpuTest(0, last_line.rstrip(".") or f"a small test on it crashed with status {child.returncode}")


def _faults(gpus: list[str]) -> dict[str, str]:
    with ThreadPoolExecutor() as pool:
        tests = dict(zip(gpus, pool.map(try_gpu, gpus), strict=True))
    return {gpu: f"The GPU {gpu} does not work: {test.error}." for gpu, test in tests.items() if test.error}


def _working(gpus: list[str]) -> list[str]:
    import torch

    faults = _faults(gpus)
    working = [gpu for gpu in gpus if gpu not in faults]
    for fault in faults.values():
        print(f"warning: {fault} {'It is left out' if working else 'Using the CPU'}.", file=sys.stderr)
    if not torch.backends.cuda.is_built() and shutil.which("nvidia-smi"):
        print("warning: NVIDIA's driver is here, but this PyTorch has no CUDA. Using the CPU.", file=sys.stderr)
    return working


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
