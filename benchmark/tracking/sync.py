"""Sends Weights & Biases what it lacks of the stored results. Trouble with W&B is a line of text, never an error."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from benchmark.board.writer import INDEX
from benchmark.common.files import digest, json_bytes, locked, read_state, state_folder, write_atomic
from benchmark.common.formatting import counted
from benchmark.errors import BoardError
from benchmark.records.record import Record
from benchmark.records.store import Store
from benchmark.tracking import account
from benchmark.tracking.child import Uploader
from benchmark.tracking.runs import Run, board_run, cell_id, cell_run

MODES = ("auto", "online", "offline", "off")
RETRY = "The local results are complete; `pplboard leaderboard --wandb {mode}` sends the rest."


def publish(out: Path, mode: str = "auto", timeout: float = 120) -> str | None:
    """Returns a line for the user, or None if there was nothing to do."""
    with contextlib.closing(Tracker(out, mode)) as tracker:
        return tracker.publish(timeout=timeout)


class Tracker:
    """The cells of `run_id` join `group`, if one is given."""

    def __init__(self, out: Path, mode: str, run_id: str = "", group: str = "") -> None:
        if mode not in MODES:
            raise BoardError(f"The W&B mode cannot be {mode!r}. Choose from {', '.join(MODES)}.")
        if mode == "auto":
            asked = {"offline": "offline", "dryrun": "offline", "disabled": "off"}.get(os.environ.get("WANDB_MODE", ""))
            mode = asked or ("online" if account.has_key() else "offline")
        self.out, self.mode, self.run_id, self.group = Path(out).resolve(), mode, run_id, group
        self.is_on = mode == "offline" or (mode == "online" and account.has_key())
        self._uploader: Uploader | None = None
        self._asked: set[str] = set()  # the finished runs that the uploader has been given
        self._sent: dict[str, str | None] = {}

    def show(self, record: Record, finished: bool) -> None:
        """Returns at once. A cell that is not finished has only its curve so far."""
        run = self._cell_run(record)
        if run["id"] not in self._asked:
            self._send(run if finished else run | {"running": True})

    def publish(self, others: Sequence[Run] = (), timeout: float = 120) -> str | None:
        """Sends the rest, and gives up after `timeout` seconds without progress."""
        retry = RETRY.format(mode=self.mode)
        if not self.is_on:
            return (
                None if self.mode == "off" else f"W&B: there is no key. Set WANDB_API_KEY or run `wandb login`. {retry}"
            )
        try:
            if not (self._uploader or self._missing(others)):
                return None
            with locked(self.out, "wandb", timeout):
                if self._uploader and self._uploader.has_ended:  # W&B may be back by now
                    self.close()
                    self._asked = set(self._sent)
                for run in self._missing(others):  # again, since another process may have sent some meanwhile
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
        self._uploader = self._uploader or Uploader(self.out, self.mode, self._note_sent)
        self._uploader.send(run)
        if not run.get("running"):
            self._asked.add(run["id"])

    def _cell_run(self, record: Record) -> Run:
        return cell_run(record, self.group if record.run_id == self.run_id else "")

    def _missing(self, others: Sequence[Run]) -> list[Run]:
        """A point of a context curve has no run of its own: it is in a figure."""
        records = [record for record in Store(self.out).load_all() if not record.context_length]
        records, index = [record for record in records if record.status != "unavailable"], read_state(self.out / INDEX)
        if not (records or index.get("rows")):
            return []
        known = self._asked | read_state(self._ledger).keys()
        runs = [self._cell_run(record) for record in records if cell_id(record) not in known]
        rest = [*([board_run(self.out, index)] if index.get("rows") else []), *others]
        return runs + [run for run in rest if run["id"] not in known]

    @property
    def _ledger(self) -> Path:
        """Notes the runs that have been sent. Offline it lies among them, so that deleting them forgets them."""
        if self.mode == "offline":
            return self.out / "wandb" / f"sent-{digest(account.project())[:8]}.json"
        place = [account.server(), os.environ.get("WANDB_ENTITY"), account.project()]
        return state_folder(self.out) / f"wandb-{digest(place)[:8]}.json"

    def _note_sent(self, run_id: str, url: str | None) -> None:
        with locked(self.out, "wandb-ledger"):
            write_atomic(self._ledger, json_bytes(read_state(self._ledger) | {run_id: url}))
        self._sent[run_id] = url
