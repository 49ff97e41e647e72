"""Runs jobs on this machine: one worker process on each device, or a group of them for a cell trained with DDP."""

import contextlib
import errno
import json
import os
import signal
import subprocess
import uuid
from dataclasses import dataclass, field

from benchmark.errors import UsageError
from benchmark.hardware import cpu_threads
from benchmark.pipeline.job import DISK_FULL, Job
from benchmark.registry.builtin import built_ins
from benchmark.scheduling.worker_main import python_command

# Without these, glibc hands each step's large buffers back to the system, and faults them in again.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}


@dataclass
class _Worker:
    devices: list[str]
    threads: int
    kinds: tuple[str, ...]
    processes: list[subprocess.Popen[bytes]] = field(default_factory=list)
    job: Job | None = None
    loaded_plugin: str | None = None  # the plug-in that the worker has imported; it may have changed anything

    def start(self, job: Job) -> None:
        source = job.cell.spec.source
        devices = self.devices if job.cell.spec.kind == "neural" else self.devices[:1]
        alive = [process for process in self.processes if process.poll() is None]
        if self.loaded_plugin not in (None, source) or len(alive) != len(devices):
            self.kill()
            rendezvous = str(job.folder / f"rendezvous-{uuid.uuid4().hex}")
            for rank in range(len(devices)):  # one by one, so that an interruption finds each to kill
                self.processes.append(self._spawn(job, devices, rank, rendezvous))
        self.job, self.loaded_plugin = job, None if source in built_ins() else source
        for process in self.processes:
            assert process.stdin
            with contextlib.suppress(BrokenPipeError):  # `ended` notices the crash
                process.stdin.write(json.dumps(str(job.folder)).encode() + b"\n")

    def _spawn(self, job: Job, devices: list[str], rank: int, rendezvous: str) -> subprocess.Popen[bytes]:
        gpus = [device.removeprefix("cuda:") for device in devices if device.startswith("cuda:")]
        arguments = {"device": f"cuda:{rank}" if gpus else devices[rank], "rank": rank, "world": len(devices)}
        own = {"CUDA_VISIBLE_DEVICES": ",".join(gpus), "OMP_NUM_THREADS": str(self.threads)}
        with job.log.open("a") as log:
            return subprocess.Popen(
                [*python_command("worker_main"), json.dumps(arguments | {"rendezvous": rendezvous})],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=ALLOCATOR | dict(os.environ) | own,
                bufsize=0,
                start_new_session=True,  # Ctrl-C reaches the runner alone, which then ends its workers
            )

    def kill(self) -> None:
        for process in self.processes:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        for process in self.processes:
            process.wait()
            assert process.stdin
            process.stdin.close()
        self.processes, self.job, self.loaded_plugin = [], None, None


class LocalExecutor:
    def __init__(self, devices: list[str], per_cell: int = 1) -> None:
        if per_cell > 1 and set(devices) == {"cpu"} and len(devices) == 1:
            devices = devices * per_cell
        if per_cell > len(devices):
            raise UsageError(f"--devices-per-cell is {per_cell}, but there are only {len(devices)} devices. Lower it.")
        groups = [devices[at : at + per_cell] for at in range(0, len(devices) - per_cell + 1, per_cell)]
        on_cpu = devices[0] == "cpu"
        threads = max(1, cpu_threads() // (len(devices) + (not on_cpu)))
        kinds = ("neural", "pretrained", *(["count"] if on_cpu else []))
        self.workers = [_Worker(group, threads, kinds) for group in groups]
        if not on_cpu:
            self.workers.append(_Worker(["cpu"], threads, ("count",)))
        self.description = ", ".join("+".join(worker.devices) for worker in self.workers)

    def start(self, job: Job) -> bool:
        for worker in self.workers:
            if worker.job is None and job.cell.spec.kind in worker.kinds:
                job.create()
                job.report("starting", 0)
                worker.start(job)
                return True
        return False

    def ended(self) -> list[tuple[Job, str | None]]:
        results: list[tuple[Job, str | None]] = []
        for worker in self.workers:
            if (job := worker.job) is None:
                continue
            status = job.outcome().get("status")
            codes = [code for process in worker.processes if (code := process.poll()) is not None]
            if codes and status != "ok":  # when one rank crashes the others fail too; the crash is the cause
                results.append((job, _crash_cause(codes[0], job)))
                worker.kill()
            elif status:
                results.append((job, None))
                worker.job = None
                if status != "ok" or len(worker.processes) > 1:  # a failure may have left the device unusable
                    worker.kill()
        return results

    def stop(self, job: Job) -> None:
        for worker in self.workers:
            if worker.job is job:
                worker.kill()

    def close(self) -> None:
        for worker in self.workers:
            worker.kill()


def _crash_cause(code: int, job: Job) -> str:
    if code == errno.ENOSPC:
        return DISK_FULL
    if code == -signal.SIGKILL:
        return "its process was killed, as the system does when memory runs out"
    if code < 0:
        return f"its process ended on signal {-code} ({signal.strsignal(-code)})"
    return f"its process exited with status {code}{job.log_tail()}"
