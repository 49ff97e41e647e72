"""A cell's work folder. The scheduler and the worker, local or on a cluster, communicate through its files."""

import contextlib
import json
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import msgspec
from filelock import BaseFileLock, FileLock

from benchmark.common.files import read_state, untracked_folder, write_atomic
from benchmark.planning.cell import Cell

DISK_FULL = "the disk is full"


class MemoryState(NamedTuple):
    micro_batches: int = 1  # that a step is split into
    most_micro_batches: int = 1
    ran_out: bool = False
    changed_at: float = 0.0


@dataclass(eq=False)
class Job:
    out: Path
    cell: Cell
    checkpoint_seconds: float | None = None  # in place of the budget's
    exclusive: bool = False  # it gets its devices to itself
    attempts: int = 0
    crashes: int = 0  # in a row
    resumed_from: float = 0.0  # the snapshot_time when this attempt began
    _last_report: tuple[str, float] = ("", 0.0)

    @property
    def folder(self) -> Path:
        return self.out / "work" / self.cell.slot

    @property
    def trials_folder(self) -> Path:
        """Shared by the seeds of its row."""
        return self.out / "work" / f"tuning-{self.cell.version[:16]}"

    @property
    def log(self) -> Path:
        return self.folder / "log.txt"

    def create(self) -> None:
        """Keeps what an earlier attempt at the same cell left, so that it is resumed."""
        untracked_folder(self.out, "work")
        if read_state(self.folder / "key.json").get("key") != self.cell.key:
            self.remove()
            write_atomic(self.folder / "key.json", json.dumps({"key": self.cell.key}).encode())
        order = self.cell, self.checkpoint_seconds, self.exclusive  # what a worker is told
        write_atomic(self.folder / "order.json", msgspec.json.encode(order))
        for name in ("outcome.json", "progress.json"):
            (self.folder / name).unlink(missing_ok=True)
        if not self.snapshot_time():  # no step of an earlier attempt is kept
            self.shared_marker.unlink(missing_ok=True)
            if not self.attempts:
                (self.folder / "memory.json").unlink(missing_ok=True)
        if not self.attempts and self.memory().ran_out:  # a new run may have more memory
            self.set_micro_batches(1, ran_out=False)
        self.attempts += 1

    @classmethod
    def open(cls, folder: Path) -> "Job":
        order = msgspec.json.decode((folder / "order.json").read_bytes(), type=tuple[Cell, float | None, bool])
        return cls(folder.parent.parent, *order)

    def lock(self) -> BaseFileLock:
        """One run at a time works on a cell. The lock ends with its process."""
        return FileLock(untracked_folder(self.out, "work") / f"{self.cell.slot}.lock")

    @property
    def slurm_marker(self) -> Path:
        """Exists once the job has been sent to a cluster, where it may outlive its run."""
        return self.folder / "submitted"

    def snapshot_time(self) -> float:
        """When its training last reached the disk; 0 if it never has."""
        times = [0.0]
        for path in (*self.folder.rglob("*.snapshot"), *self.trials_folder.glob("*/*.snapshot")):
            with contextlib.suppress(OSError):
                times.append(path.stat().st_mtime)
        return max(times)

    def log_tail(self) -> str:
        """The end of the log, in brackets, to go after the cause of a crash."""
        with contextlib.suppress(OSError, IndexError):
            lines = self.log.read_text(errors="replace").strip().splitlines()
            return "" if lines[-1].startswith("slurmstepd") else f" ({lines[-1][:300]})"  # of an earlier requeue
        return ""

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def report(self, stage: str, share: float) -> None:
        """The heartbeat: shows that the job is alive, and how far it is."""
        last_stage, last_time = self._last_report
        if stage != last_stage or time.monotonic() - last_time > 0.5:
            self._last_report = stage, time.monotonic()
            state = {"stage": stage, "share": share, "at": time.time()}
            with contextlib.suppress(OSError):  # not worth failing a cell for
                (self.folder / "progress.json").write_text(json.dumps(state))

    def progress(self) -> dict[str, Any]:
        return read_state(self.folder / "progress.json")

    def finish(self, status: str, cause: str | None = None) -> None:
        """`status` is the stored record's, or `retry`, or `crashed` from a cluster's node."""
        write_atomic(self.folder / "outcome.json", json.dumps({"status": status, "cause": cause}).encode())

    def outcome(self) -> dict[str, Any]:
        return read_state(self.folder / "outcome.json")

    @property
    def shared_marker(self) -> Path:
        """Exists once the cell has shared its GPU with another."""
        return self.folder / "shared"

    @property
    def micro_batches(self) -> int:
        return self.memory().micro_batches

    def memory(self) -> MemoryState:
        return MemoryState(**read_state(self.folder / "memory.json"))

    def set_micro_batches(self, count: int, *, ran_out: bool) -> None:
        state = MemoryState(count, max(count, self.memory().most_micro_batches), ran_out, time.time())
        write_atomic(self.folder / "memory.json", json.dumps(state._asdict()).encode())


class Executor(Protocol):
    """Somewhere to run jobs."""

    description: str

    def start(self, job: Job) -> bool:
        """Starts the job, or attaches to it if it is still alive. False when there is no room now."""

    def ended(self) -> list[tuple[Job, str | None]]:
        """The jobs that have ended since the last call; with the reason for each that crashed without an outcome."""

    def stop(self, job: Job) -> None:
        """Ends a job that hangs. `ended` does not report it."""

    def close(self) -> None:
        """The run is over or interrupted."""
