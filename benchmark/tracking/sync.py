"""Sends Weights & Biases what it lacks of the stored results. Trouble with W&B is a line of text, never an error."""

import contextlib
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from benchmark.board.writer import INDEX
from benchmark.common.files import digest, json_bytes, locked, read_state, state_folder, write_atomic
from benchmark.common.formatting import counted
from benchmark.common.privacy import for_others
from benchmark.records.record import Record
from benchmark.records.store import Store
from benchmark.tracking.child import Uploader, project, server_with_key
from benchmark.tracking.runs import Run, board_run, cell_id, cell_run

_SET_BY_WANDB_MODE = {"offline": "offline", "dryrun": "offline", "disabled": "off"}


def publish(out: Path, mode: str = "auto", timeout: float = 120) -> str | None:
    """Returns a line for the user, or None if there was nothing to do."""
    with contextlib.closing(Tracker(out, mode)) as tracker:
        return tracker.publish(timeout=timeout)


class Tracker:
    """The cells of `run_id` join `group`, if one is given."""

    def __init__(self, out: Path, mode: str, run_id: str = "", group: str = "") -> None:
        if mode == "auto":
            mode = _SET_BY_WANDB_MODE.get(os.environ.get("WANDB_MODE", ""), mode)
        self.out, self.run_id, self.group = Path(out).resolve(), run_id, group
        self.is_on, self._chosen_mode = mode != "off", mode
        self._uploader: Uploader | None = None
        self._asked: set[str] = set()  # the finished runs that the uploader has been given
        self._sent: dict[str, str | None] = {}

    @cached_property
    def _server(self) -> str:
        """Empty if nothing is to go online. The client is slow to start, so it is asked only when that matters."""
        return "" if self._chosen_mode == "offline" else server_with_key()

    @property
    def mode(self) -> str:
        return "online" if self._chosen_mode == "online" or self._server else "offline"

    @property
    def _lacks_key(self) -> bool:
        return self._chosen_mode == "online" and not self._server

    def show(self, record: Record, finished: bool) -> None:
        """Does not wait for W&B. A cell that is not finished has only its curve so far."""
        run = self._cell_run(record)
        if run["id"] not in self._asked and not self._lacks_key:
            self._send(run if finished else run | {"running": True})

    def publish(self, others: Sequence[Run] = (), timeout: float = 120) -> str | None:
        """Sends the rest, and gives up after `timeout` seconds without progress."""
        if not self.is_on:
            return None
        if self._chosen_mode == "auto" and not self._uploader:  # what any ledger lists needs no client
            ledgers = [*self.out.glob("wandb/sent-*.json"), *self.out.glob(".state/wandb-*.json")]
            if not self._missing(others, ledgers):
                return None
        retry = f"The local results are complete; `pplboard leaderboard --wandb {self.mode}` sends the rest."
        if self._lacks_key:
            return f"W&B: there is no key that its client accepts. Set WANDB_API_KEY or run `wandb login`. {retry}"
        try:
            if not (self._uploader or self._missing(others, [self._ledger])):
                return None
            with locked(self.out, "wandb", timeout):
                if self._uploader and self._uploader.has_ended:  # W&B may be back by now
                    self.close()
                    self._asked = set(self._sent)
                for run in self._missing(others, [self._ledger]):  # again: another process may have sent some
                    self._send(run)
                if self._uploader:
                    self._uploader.wait(timeout)
        except OSError as error:  # a full disk, or another process that is still sending
            return f"W&B: stopped ({error}). {retry}"
        runs = counted(len(self._asked), "runs")
        if not (self._uploader and self._asked):
            return None
        if len(self._sent) < len(self._asked):
            return f"W&B: {len(self._sent)} of {runs} sent ({self._uploader.trouble}). {retry}"
        if self.mode == "online":
            return f"W&B: {runs} sent. {[*self._sent.values()][-1] or ''}".rstrip()
        return f"W&B: {runs} saved in {self.out / 'wandb'}. `pplboard leaderboard --wandb online` uploads them."

    def close(self) -> None:
        if self._uploader:
            self._uploader.close()
        self._uploader = None

    def _send(self, run: Run) -> None:
        self._uploader = self._uploader or Uploader(self.out, self.mode, self._server, self._note_sent)
        self._uploader.send(for_others(run) | {name: run[name] for name in run.keys() & {"id", "pictures"}})
        if not run.get("running"):
            self._asked.add(run["id"])

    def _cell_run(self, record: Record) -> Run:
        return cell_run(record, self.group if record.run_id == self.run_id else "")

    def _missing(self, others: Sequence[Run], ledgers: Sequence[Path]) -> list[Run]:
        """A point of a context curve, or a test of recall, has no run of its own: it is in a figure or a table."""
        stored, index = Store(self.out).load_all(), read_state(self.out / INDEX)
        records = [record for record in stored if record.status != "unavailable"]
        records = [record for record in records if not record.context_length and record.recall is None]
        if not (records or index.get("rows")):
            return []
        known = self._asked.union(*map(read_state, ledgers))
        runs = [self._cell_run(record) for record in records if cell_id(record) not in known]
        rest = [board_run(self.out, index), *others] if index.get("rows") else others
        return runs + [run for run in rest if run["id"] not in known]

    @property
    def _ledger(self) -> Path:
        """Notes the runs that have been sent. Offline it lies among them, so that deleting them forgets them."""
        if self.mode == "offline":
            return self.out / "wandb" / f"sent-{digest(project())[:8]}.json"
        place = [self._server, os.environ.get("WANDB_ENTITY"), project()]
        return state_folder(self.out) / f"wandb-{digest(place)[:8]}.json"

    def _note_sent(self, run_id: str, url: str | None) -> None:
        with locked(self.out, "wandb-ledger"):
            write_atomic(self._ledger, json_bytes(read_state(self._ledger) | {run_id: url}))
        self._sent[run_id] = url
