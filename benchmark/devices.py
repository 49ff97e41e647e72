"""Which devices a run may use."""

import os

from benchmark.errors import UsageError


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
