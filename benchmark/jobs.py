"""A cell's folder of unfinished work. Through its files the runner and a worker, here or on a cluster, talk."""

import contextlib
import json
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from .cell import Cell
from .checkpoints import untracked_folder
from .leaderboards.files import read_state, write_atomic


@dataclass(eq=False)
class Job:
    out: Path
    cell: Cell
    deaths: int = 0
    _last_report: tuple[str, float] = ("", 0.0)

    @property
    def folder(self) -> Path:
        return self.out / "work" / self.cell.slot

    @property
    def log(self) -> Path:
        return self.folder / "log.txt"

    def create(self) -> None:
        """Keeps what an earlier attempt at the same cell left, so that it is resumed."""
        untracked_folder(self.out, "work")
        if read_state(self.folder / "cell.json").get("key") != self.cell.key:
            self.remove()
        write_atomic(self.folder / "cell.json", json.dumps(self.cell.to_json()).encode())
        for name in ("outcome.json", "progress.json"):
            (self.folder / name).unlink(missing_ok=True)

    @classmethod
    def open(cls, folder: Path) -> "Job":
        return cls(folder.parent.parent, Cell.from_json(json.loads((folder / "cell.json").read_bytes())))

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def report(self, stage: str, share: float) -> None:
        """Shows that the job is alive, and how far it is."""
        last_stage, last_time = self._last_report
        if stage != last_stage or time.monotonic() - last_time > 0.5:
            self._last_report = stage, time.monotonic()
            with contextlib.suppress(OSError):  # not worth failing a cell for
                (self.folder / "progress.json").write_text(
                    json.dumps({"stage": stage, "share": share, "at": time.time()})
                )

    def progress(self) -> dict[str, Any]:
        return read_state(self.folder / "progress.json")

    def finish(self, status: str, cause: str | None = None) -> None:
        """`status` is the stored record's, or `retry`."""
        write_atomic(self.folder / "outcome.json", json.dumps({"status": status, "cause": cause}).encode())

    def outcome(self) -> dict[str, Any]:
        return read_state(self.folder / "outcome.json")

    @property
    def parts(self) -> int:
        """Micro-batches in a step. It grows each time that memory runs out."""
        return read_state(self.folder / "parts.json").get("parts", 1)

    @parts.setter
    def parts(self, parts: int) -> None:
        write_atomic(self.folder / "parts.json", json.dumps({"parts": parts}).encode())


class Executor(Protocol):
    """Somewhere to run jobs."""

    description: str

    def start(self, job: Job) -> bool:
        """Starts the job, or attaches to it if it is still alive. False when there is no room now."""

    def ended(self) -> list[tuple[Job, str | None]]:
        """The jobs that have ended since the last call; with the reason for each that died without an outcome."""

    def stop(self, job: Job) -> None:
        """Ends a job that hangs. `ended` does not report it."""

    def close(self) -> None:
        """The run is over or interrupted."""
