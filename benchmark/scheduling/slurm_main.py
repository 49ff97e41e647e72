"""What a Slurm job runs: one cell, with the workers that a local run would give it."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

from benchmark.hardware import choose_devices
from benchmark.pipeline.job import Job
from benchmark.scheduling.local import LocalExecutor


def main() -> None:
    time_is_short = threading.Event()
    signal.signal(signal.SIGUSR2, lambda number, frame: time_is_short.set())
    folder, asked, per_cell = sys.argv[1:]
    if cpus := os.environ.get("SLURM_CPUS_PER_TASK"):
        os.environ["OMP_NUM_THREADS"] = cpus
    job = Job.open(Path(folder))
    job.report("starting", 0)
    devices = choose_devices(asked)
    if asked == "auto" and devices == ["cpu"]:
        return job.finish("died", "PyTorch sees no GPU on its node; install a CUDA build, or give --slurm gpus=0")
    executor = LocalExecutor(devices[: int(per_cell)], int(per_cell))
    try:
        supervise_job(job, executor, time_is_short)
    finally:
        executor.close()


def supervise_job(job: Job, executor: LocalExecutor, time_is_short: threading.Event) -> None:
    found = job.snapshot_time()
    executor.start(job)
    while job.folder.is_dir():  # a run that finds the result removes the folder
        time.sleep(0.1)
        for _, death in executor.ended():
            if death:
                return job.finish("died", death)
            if job.outcome().get("status") != "retry":
                return None
            executor.start(job)
        # Without a new checkpoint it would be requeued for ever; at its limit, the run notices it instead.
        if time_is_short.is_set() and job.snapshot_time() > found:
            time_is_short.clear()
            subprocess.run(["scontrol", "requeue", os.environ["SLURM_JOB_ID"]])
    return None
