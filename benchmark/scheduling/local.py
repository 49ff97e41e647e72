"""Runs jobs on this machine: one worker process on each device, or a group of them for a cell that is shared."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import uuid
from dataclasses import dataclass, field

from benchmark.errors import UsageError
from benchmark.hardware import cpu_threads
from benchmark.pipeline.job import DISK_FULL, NO_ROOM, Job
from benchmark.registry.builtin import built_ins
from benchmark.scheduling.worker_main import bootstrap

# Without these, glibc hands each step's large buffers back to the system, and faults them in again.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}


@dataclass
class _Slot:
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
            with contextlib.suppress(BrokenPipeError):  # its death is noticed later
                process.stdin.write(json.dumps(str(job.folder)).encode() + b"\n")

    def _spawn(self, job: Job, devices: list[str], rank: int, rendezvous: str) -> subprocess.Popen[bytes]:
        gpus = [device.removeprefix("cuda:") for device in devices if device.startswith("cuda:")]
        arguments = {"device": f"cuda:{rank}" if gpus else devices[rank], "rank": rank, "world": len(devices)}
        own = {"CUDA_VISIBLE_DEVICES": ",".join(gpus), "OMP_NUM_THREADS": str(self.threads)}
        with job.log.open("a") as log:
            return subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-c",
                    bootstrap("worker_main", "main"),
                    json.dumps(arguments | {"rendezvous": rendezvous}),
                ],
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
        self.slots = [_Slot(group, threads, kinds) for group in groups]
        if not on_cpu:
            self.slots.append(_Slot(["cpu"], threads, ("count",)))
        self.description = ", ".join("+".join(slot.devices) for slot in self.slots)

    def start(self, job: Job) -> bool:
        for slot in self.slots:
            if slot.job is None and job.cell.spec.kind in slot.kinds:
                job.create()
                job.report("starting", 0)
                slot.start(job)
                return True
        return False

    def ended(self) -> list[tuple[Job, str | None]]:
        results: list[tuple[Job, str | None]] = []
        for slot in self.slots:
            if (job := slot.job) is None:
                continue
            status = job.outcome().get("status")
            codes = [code for process in slot.processes if (code := process.poll()) is not None]
            if codes and status != "ok":  # a rank's death also makes the others fail; the death is the cause
                results.append((job, _death(codes[0], job)))
                slot.kill()
            elif status:
                results.append((job, None))
                slot.job = None
                if status != "ok" or len(slot.processes) > 1:  # a failure may have left the device unusable
                    slot.kill()
        return results

    def stop(self, job: Job) -> None:
        for slot in self.slots:
            if slot.job is job:
                slot.kill()

    def close(self) -> None:
        for slot in self.slots:
            slot.kill()


def _death(code: int, job: Job) -> str:
    if code == DISK_FULL:
        return NO_ROOM
    if code == -signal.SIGKILL:
        return "its process was killed, as the system does when memory runs out"
    if code < 0:
        return f"its process ended on signal {-code} ({signal.strsignal(-code)})"
    return f"its process exited with status {code}{job.log_tail()}"
