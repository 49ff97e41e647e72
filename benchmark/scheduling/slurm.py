"""Runs each job on a Slurm cluster. Slurm's queue, not this process, remembers which are alive."""

import contextlib
import io
import math
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

from benchmark.common.files import digest
from benchmark.errors import UsageError
from benchmark.pipeline.job import Job
from benchmark.scheduling.worker_main import bootstrap

_DEFAULTS = {"time": "4h", "cpus": "4", "jobs": "100"}
_OWN_FLAGS = {
    *("job-name", "comment", "output", "error", "open-mode", "signal", "requeue", "no-requeue", "wait", "array"),
    *("nodes", "ntasks", "ntasks-per-node", "cpus-per-task", "gres", "gpus-per-node", "gpus-per-task", "mem"),
}
_ENDINGS = {
    "COMPLETED": "ended without a result",
    "FAILED": "failed",
    "CANCELLED": "was cancelled",
    "PREEMPTED": "was preempted",
    "TIMEOUT": "reached its time limit (--slurm time=TIME)",
    "OUT_OF_MEMORY": "ran out of memory (--slurm memory=SIZE)",
    "NODE_FAIL": "lost its node",
    "BOOT_FAIL": "lost its node",
    "DEADLINE": "reached its deadline",
}
_USUAL_WAITS = ("None", "Priority", "Resources", "BeginTime", "Cleaning", "Prolog")
_PASSING_TROUBLE = re.compile("MaxSubmit|timed out|Unable to contact|temporarily", re.IGNORECASE)
_LONGEST_PAUSE = 30  # seconds between looks at the queue


class _Entry(NamedTuple):
    id: str
    state: str
    key: str
    reason: str

    @property
    def alive(self) -> bool:
        return self.state not in _ENDINGS


@dataclass(frozen=True)
class Request:
    """What each job asks of the cluster."""

    minutes: int
    cpus: int
    gres: str | None
    most_jobs: int
    setup: list[str]
    flags: dict[str, Any]

    @classmethod
    def parse(cls, settings: list[str], devices_per_cell: int) -> "Request":
        given = _DEFAULTS | {"gpus": str(devices_per_cell)}
        for text in settings:
            key, _, value = (part.strip() for part in text.partition("="))
            key = key.replace("_", "-")
            if not (re.fullmatch("[a-z][a-z-]+", key) and value and value.isprintable()):
                raise UsageError(f"--slurm {text!r} is not KEY=VALUE. For example: --slurm partition=gpu")
            if key in _OWN_FLAGS:
                raise UsageError(f"--slurm {key} is set by the harness. Ask with gpus, cpus, memory and time instead.")
            given[key] = value
        for key in ("cpus", "jobs"):
            if not given[key].isdecimal() or not int(given[key]):
                raise UsageError(f"--slurm {key}={given[key]} cannot be used. Give a whole number above 0.")
        gpus = given.pop("gpus")
        if not re.fullmatch(rf"0|([\w.-]+:)?{devices_per_cell}", gpus):
            raise UsageError(
                f"--slurm gpus={gpus} does not fit --devices-per-cell {devices_per_cell}. "
                f"Give {devices_per_cell}, a type such as a100:{devices_per_cell}, or 0 to train on CPUs."
            )
        if "memory" in given:
            given["mem"] = given.pop("memory")
        return cls(
            _minutes(given.pop("time")),
            int(given.pop("cpus")),
            None if gpus == "0" else f"gpu:{gpus}",
            int(given.pop("jobs")),
            [given.pop("setup")] if "setup" in given else [],
            {key: True if value == "true" else value for key, value in given.items()},
        )


def _minutes(text: str) -> int:
    minutes = 0.0
    if match := re.fullmatch(r"(\d+\.?\d*)(m|min|h|d|)", text):
        minutes = float(match[1]) * {"h": 60, "d": 1440}.get(match[2], 1)
    elif match := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", text):
        minutes = sum(int(part or 0) * size for part, size in zip(match.groups(), (1440, 60, 1, 1 / 60), strict=True))
    if not minutes:
        raise UsageError(f"--slurm time={text} is not a length of time. Give one such as 90m, 12h, 2d or 12:00:00.")
    return math.ceil(minutes)


class SlurmExecutor:
    def __init__(self, settings: list[str], devices_per_cell: int = 1) -> None:
        self.request, self.devices_per_cell = Request.parse(settings, devices_per_cell), devices_per_cell
        try:
            import submitit
        except ImportError:
            raise UsageError("--executor slurm needs submitit. In a clone, run: pip install '.[slurm]'") from None
        if not all(map(shutil.which, ("sbatch", "squeue", "scancel", "srun"))):
            raise UsageError("Slurm's commands are not on the PATH. Run on a login node, or without --executor slurm.")
        self.submitit = submitit
        partition = self.request.flags.get("partition")
        self.description = f"Slurm, in the partition {partition}" if partition else "Slurm"
        self.ids: dict[Job, str] = {}
        self.said: set[str] = set()
        self.queue: dict[str, list[_Entry]] | None = _read_queue()
        self.last_look = self.last_change = self.next_submission = time.monotonic()

    def start(self, job: Job) -> bool:
        if len(self.ids) >= self.request.most_jobs or time.monotonic() < self.next_submission:
            return False
        # Asked afresh, since another run, or a submission that seemed to fail, may have added this job.
        if job.cluster_mark.exists():
            self._look()
        if self.queue is None:
            self.next_submission = time.monotonic() + _LONGEST_PAUSE
            return False
        for entry in self.queue.get(_name(job), []) if job.cluster_mark.exists() else []:
            if entry.alive and entry.key == job.cell.key:
                self._say(f"{job.cell.label}: attached to Slurm job {entry.id}.")
                self.ids[job] = entry.id
                return True
        if outdated := [entry.id for entry in self.queue.get(_name(job), []) if entry.alive]:
            _cancel(outdated)  # and wait: until it is gone, it may write to the folder
            self.next_submission = time.monotonic() + 1
            self._look()
            return False
        return self._submit(job)

    def _submit(self, job: Job) -> bool:
        job.create()
        job.report("queued", 0)
        job.cluster_mark.touch()
        request, kind = self.request, job.cell.spec.kind
        gres = request.gres if kind != "count" else None
        devices = [("auto" if gres else "cpu"), str(self.devices_per_cell if kind == "neural" else 1)]
        command = [sys.executable, "-P", "-c", bootstrap("slurm_main", "main"), str(job.folder), *devices]
        flags = {"output": str(job.log).replace("%", "%%"), "requeue": True, "signal": "B:USR2@60"}
        try:
            with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
                # The node reads the job's own files, so submitit's pickled call is never loaded.
                executor = self.submitit.SlurmExecutor(folder, python=f"exec {shlex.join(command)} #")
                executor.update_parameters(
                    job_name=_name(job),
                    comment=job.cell.key,
                    time=request.minutes,
                    cpus_per_task=request.cpus,
                    gres=gres,
                    setup=request.setup,
                    wckey=None,
                    use_srun=False,
                    stderr_to_stdout=True,
                    additional_parameters=request.flags | flags,
                )
                self.ids[job] = executor.submit(int).job_id
        except self.submitit.core.utils.FailedJobError as error:
            words = _one_line(str(error))
            if not _PASSING_TROUBLE.search(words):
                raise UsageError(f"Slurm refused {job.cell.label} ({words}). Check the --slurm settings.") from None
            self._say(f"Slurm takes no job just now ({words}). Trying again.")
            self.next_submission = time.monotonic() + _LONGEST_PAUSE
            return False
        self.last_change = time.monotonic()
        return True

    def _look(self) -> None:
        try:
            self.queue = _read_queue()
        except UsageError as error:  # a controller that is away has lost no job
            self.queue = None
            self._say(f"{error} Waiting for it.")
        self.last_look = time.monotonic()

    def ended(self) -> list[tuple[Job, str | None]]:
        now = time.monotonic()
        if now - self.last_look < min(max(1, (now - self.last_change) / 20), _LONGEST_PAUSE):
            return []
        self._look()
        results = []
        for job, job_id in list(self.ids.items()):
            if self.queue is None:
                job.report("queued", 0)  # its silence proves nothing
                continue
            entry = next((entry for entry in self.queue.get(_name(job), []) if entry.id == job_id), None)
            if entry is None or not entry.alive:
                del self.ids[job]
                self.last_change = now
                results.append((job, _death(job, job_id, entry)))
            elif entry.state != "RUNNING":  # requeued or suspended, it must not be taken to hang
                job.report("queued", 0)
                if entry.state == "PENDING" and entry.reason not in _USUAL_WAITS:
                    self._say(f"Slurm holds jobs back: {entry.reason}.")
        return results

    def stop(self, job: Job) -> None:
        _cancel([self.ids.pop(job)])

    def close(self) -> None:
        if self.ids:
            ids = " ".join(self.ids.values())
            self._say(f"Slurm jobs go on, and the same command attaches to them. To end them: scancel {ids}")

    def _say(self, text: str) -> None:
        if text not in self.said:
            self.said.add(text)
            with contextlib.suppress(OSError):  # the terminal may be gone
                print(text, flush=True)


def refuse_if_alive(job: Job) -> None:
    """A local worker must not share a folder with a job on the cluster."""
    entries = _read_queue().get(_name(job), []) if shutil.which("squeue") else []
    for entry in entries:
        if entry.alive:
            raise UsageError(
                f"{job.cell.label} is still alive as Slurm job {entry.id}. "
                f"Add --executor slurm to attach to it, or end it: scancel {entry.id}"
            )
    job.cluster_mark.unlink(missing_ok=True)


def _death(job: Job, job_id: str, entry: _Entry | None) -> str | None:
    outcome, state = job.outcome(), entry.state if entry else "COMPLETED"
    if outcome.get("status") in ("ok", "refused") or (outcome.get("status") == "failed" and state == "COMPLETED"):
        return None
    if outcome.get("status") == "died" and state == "COMPLETED":
        return outcome["cause"]
    return f"its Slurm job {job_id} {_ENDINGS[state]}{job.log_tail()}"


def _name(job: Job) -> str:
    return f"pplboard-{digest(str(job.folder.resolve()))[:16]}"


def _read_queue() -> dict[str, list[_Entry]]:
    """The user's jobs by name. Unlike sacct, squeue needs no accounting database."""
    command = ["squeue", "--me", "--all", "--noheader", "--states=all", "--format=%j|%i|%T|%k|%r"]
    answer = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if answer.returncode:
        raise UsageError(f"Slurm does not answer ({_one_line(answer.stderr)}). Check it with sinfo.")
    queue: dict[str, list[_Entry]] = {}
    for line in answer.stdout.splitlines():
        name, *fields = line.split("|", 4)
        if name.startswith("pplboard-") and len(fields) == 4:
            queue.setdefault(name, []).append(_Entry(*fields))
    return queue


def _cancel(ids: list[str]) -> None:
    subprocess.run(["scancel", *ids], capture_output=True)


def _one_line(text: str) -> str:
    return "; ".join(re.sub(r"^\w+: (error: )?", "", line) for line in text.strip().splitlines()[:3])
