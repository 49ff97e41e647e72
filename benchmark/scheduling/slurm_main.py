"""What a Slurm job runs: one cell, with the workers that a local run would give it."""

import contextlib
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
    near_time_limit = threading.Event()
    signal.signal(signal.SIGUSR2, lambda number, frame: near_time_limit.set())
    folder, asked, per_cell = sys.argv[1:]
    if cpus := os.environ.get("SLURM_CPUS_PER_TASK"):
        os.environ["OMP_NUM_THREADS"] = cpus
    job = Job.open(Path(folder))
    job.report("starting", 0)
    devices = choose_devices(asked)
    if asked == "auto" and devices == ["cpu"]:
        remedy = "check the driver and that PyTorch is a CUDA build, or give --slurm gpus=0"
        return job.finish("crashed", f"no GPU works on its node{job.log_tail()}; {remedy}")
    with contextlib.closing(LocalExecutor(devices[: int(per_cell)], int(per_cell))) as executor:
        job.resumed_from = job.snapshot_time()
        executor.start(job)
        while job.folder.is_dir():  # a run that finds the result removes the folder
            time.sleep(0.1)
            for _, crash in executor.ended():
                if crash:
                    return job.finish("crashed", crash)
                if job.outcome().get("status") != "retry":
                    return None
                executor.start(job)
            # Without a new checkpoint it would be requeued for ever; at its limit, the run notices it instead.
            if near_time_limit.is_set() and job.snapshot_time() > job.resumed_from:
                near_time_limit.clear()
                subprocess.run(["scontrol", "requeue", os.environ["SLURM_JOB_ID"]])
    return None
