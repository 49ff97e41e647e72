"""Starts uploader.py, and talks to it from threads, so that whatever W&B does holds nothing up."""

import contextlib
import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from benchmark.common.formatting import one_line

# Set by a surrounding W&B run or sweep, these would pour every cell into that one run.
_INHERITED = ("WANDB_RUN_ID", "WANDB_NAME", "WANDB_RESUME", "WANDB_SERVICE", "WANDB_SWEEP_ID", "WANDB_RUN_GROUP")
# By path and with -P, so that no module in the user's folder can stand in for ours or W&B's.
_COMMAND = [sys.executable, "-P", str(Path(__file__).with_name("uploader.py"))]


def project() -> str:
    return os.environ.get("WANDB_PROJECT") or "pplboard"


def server_with_key() -> str:
    """The server that the client would use, if it has a key for it, and else empty. This takes about a second."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        environment = _environment(Path(scratch) / "wandb", "online", scratch)
        try:
            output = subprocess.check_output(
                _COMMAND, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=environment, timeout=60
            )
        except (OSError, subprocess.SubprocessError):  # such as for a key that is not well formed
            return ""
    return output.decode().strip()


class Uploader:
    def __init__(self, out: Path, mode: str, server: str, on_sent: Callable[[str, str | None], None]) -> None:
        """`on_sent` gets the id and the address of each run that is finished."""
        folder = out / "wandb"
        folder.mkdir(exist_ok=True)
        self.on_sent, self.trouble = on_sent, f"the uploader ended early; see {folder / 'uploader.log'}"
        self._requests: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self._progress: queue.SimpleQueue[bool] = queue.SimpleQueue()  # False once it has ended
        self._family: set[psutil.Process] = set()
        # W&B's socket needs a short path, so its scratch folder cannot lie under `out`.
        self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        environment = _environment(folder, mode, self._scratch.name)
        if server:
            environment["WANDB_BASE_URL"] = server  # the one that the key and the ledger belong to
        with (folder / "uploader.log").open("wb") as log:
            self._child = psutil.Popen(
                [*_COMMAND, mode, project(), str(out)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=folder,
                env=environment,
                start_new_session=True,
            )
        for work in (self._write, self._read):
            threading.Thread(target=work, daemon=True).start()

    @property
    def has_ended(self) -> bool:
        return self._child.poll() is not None

    def send(self, run: dict[str, Any]) -> None:
        self._requests.put(run)

    def wait(self, timeout: float) -> None:
        """Until it has dealt with all that it was sent, or shown no progress for `timeout` seconds."""
        self._requests.put({})
        try:
            while self._progress.get(timeout=timeout):
                pass
        except queue.Empty:
            self.trouble = f"no progress for {timeout:g} seconds"

    def close(self) -> None:
        self._note_family()
        for process in (self._child, *self._family):
            with contextlib.suppress(psutil.Error):
                process.kill()
        self._child.wait()
        self._requests.put(None)
        self._scratch.cleanup()

    def _write(self) -> None:
        with contextlib.suppress(OSError), self._child.stdin as pipe:
            for request in iter(self._requests.get, None):
                pipe.write(json.dumps(request).encode() + b"\n")
                pipe.flush()

    def _read(self) -> None:
        with self._child.stdout as pipe:
            for line in pipe:
                self._note_family()  # early: an orphan can no longer be found
                try:
                    report = json.loads(line)
                    self.trouble = one_line(report.get("error", self.trouble))[:300]
                    if "id" in report:
                        self.on_sent(report["id"], report["url"])
                except (OSError, ValueError) as error:
                    self.trouble = str(error)
                self._progress.put(True)
        self._progress.put(False)

    def _note_family(self) -> None:
        with contextlib.suppress(psutil.Error):
            self._family = self._family | set(self._child.children(recursive=True))


def _environment(folder: Path, mode: str, scratch: str) -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if name not in _INHERITED}
    environment.setdefault("WANDB_ERROR_REPORTING", "false")
    environment |= {"WANDB_MODE": mode, "WANDB_SILENT": "true", "WANDB_DIR": str(folder.parent), "TMPDIR": scratch}
    for name in ("DATA", "CACHE", "ARTIFACT"):
        environment[f"WANDB_{name}_DIR"] = str(folder / name.lower())
    if mode == "offline":  # online, the user's own settings may name the team
        environment["WANDB_CONFIG_DIR"] = str(folder / "config")
    if os.environ.get("NETRC"):
        environment["NETRC"] = str(Path(os.environ["NETRC"]).expanduser().resolve())
    return environment
