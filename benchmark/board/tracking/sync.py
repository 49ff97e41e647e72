"""Sends the stored results to Weights & Biases, from a child process that cannot hold the run up for long."""

import configparser
import contextlib
import json
import netrc
import os
import queue
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

from benchmark.board.record import SIDES, Record, exp_or_inf, json_safe
from benchmark.board.store import Store
from benchmark.board.views.writer import INDEX, board_files
from benchmark.common.files import digest, json_bytes, locked, read_state, state_folder, write_atomic
from benchmark.common.formatting import counted, one_line
from benchmark.errors import BoardError

MODES = ("auto", "online", "offline", "off")
RETRY = "The local results are complete; `leaderboard --wandb {mode}` sends the rest."
# Set by a surrounding W&B run or sweep, these would pour every cell into that one run.
_INHERITED = ("WANDB_RUN_ID", "WANDB_NAME", "WANDB_RESUME", "WANDB_SERVICE", "WANDB_SWEEP_ID", "WANDB_RUN_GROUP")
_CONFIG = (
    *("model", "variant", "kind", "dataset", "split", "tokenizer", "budget", "context", "seed", "settings"),
    *("overrides", "protocol", "trials", "outside_data", "published", "hardware", "precision", "versions", "key"),
)


def publish(out: Path, mode: str = "auto", timeout: float = 120) -> str | None:
    """Sends what `out` holds and W&B lacks, giving up after `timeout` seconds without progress.

    Returns a line for the user, or None if there was nothing to do. Trouble with W&B is that line, never an error.
    """
    if mode not in MODES:
        raise BoardError(f"The W&B mode cannot be {mode!r}. Choose from {', '.join(MODES)}.")
    if mode == "auto":
        asked = {"offline": "offline", "dryrun": "offline", "disabled": "off"}.get(os.environ.get("WANDB_MODE", ""))
        mode = asked or ("online" if _has_key() else "offline")
    if mode == "off":
        return None
    if mode == "online" and not _has_key():
        return f"W&B: there is no key. Set WANDB_API_KEY or run `wandb login`. {RETRY.format(mode=mode)}"
    out = Path(out).resolve()
    try:
        if not _missing_runs(out, mode):
            return None
        with locked(out, "wandb", timeout):
            return _send_missing(out, mode, timeout)
    except OSError as error:  # a full disk, or another process that is still sending
        return f"W&B: stopped ({error}). {RETRY.format(mode=mode)}"


def _project() -> str:
    return os.environ.get("WANDB_PROJECT") or "pplboard"


def _server() -> str:
    """As the client chooses it, without importing the client. `wandb login --host` writes these files."""
    saved = configparser.ConfigParser(interpolation=None)
    config_folder = Path(os.environ.get("WANDB_CONFIG_DIR") or "~/.config/wandb").expanduser()
    with contextlib.suppress(configparser.Error, UnicodeError):
        saved.read([config_folder / "settings", "wandb/settings"])
    return os.environ.get("WANDB_BASE_URL") or saved.get("default", "base_url", fallback="") or "https://api.wandb.ai"


def _has_key() -> bool:
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    for path in [os.environ["NETRC"]] if os.environ.get("NETRC") else ["~/.netrc", "~/_netrc"]:
        with contextlib.suppress(OSError, ValueError, RuntimeError, netrc.NetrcParseError):
            login = netrc.netrc(Path(path).expanduser()).hosts.get(urlsplit(_server()).netloc)
            if login and login[2]:
                return True
    return False


def _ledger(out: Path, mode: str) -> Path:
    """Notes the runs that have been sent. Offline it lies among them, so that deleting them forgets them."""
    if mode == "offline":
        return out / "wandb" / f"sent-{digest(_project())[:8]}.json"
    return state_folder(out) / f"wandb-{digest([_server(), os.environ.get('WANDB_ENTITY'), _project()])[:8]}.json"


def _missing_runs(out: Path, mode: str) -> list[dict[str, Any]]:
    """A run's id follows from its content, so sending it twice never makes two."""
    records = {record.fingerprint[:16]: record for record in Store(out).load() if record.status != "unavailable"}
    index = read_state(out / INDEX)
    if not records and not index.get("rows"):
        return []
    sent = read_state(_ledger(out, mode))
    runs = [_cell_run(record) | {"id": run_id} for run_id, record in records.items() if run_id not in sent]
    if index.get("rows") and (run_id := digest(index)[:16]) not in sent:
        runs.append(_board_run(out, index) | {"id": run_id})
    return runs


def _cell_run(record: Record) -> dict[str, Any]:
    costs = ("parameters", "non_embedding_parameters", "size_bytes", "tokens_trained", "train_seconds")
    summary = {name: getattr(record, name) for name in ("status", "cause", *costs)}
    for side in SIDES if record.status == "ok" else ():  # a refused model's wonderful score must not be charted
        if score := getattr(record, side):
            names = ["perplexity", "bits_per_token", "tokens", "zero_tokens"]
            names += ["bits_per_byte"] * bool(record.data and record.data.lossless)
            summary |= {f"{side}_{name}": getattr(score, name) for name in names}
    history = []
    for point in record.curve if record.status != "refused" else ():
        step = {name: point.get(name) for name in ("tokens", "seconds")}
        for side in ("train", "valid"):
            if (loss := point.get(f"{side}_loss")) is not None:
                step |= {f"curve/{side}_loss": loss, f"curve/{side}_perplexity": exp_or_inf(loss)}
        history.append({name: value for name, value in json_safe(step).items() if value is not None})
    table = f"{record.dataset}/{record.split}/{record.tokenizer}/{record.budget}/{record.context}"
    return {
        "name": f"{record.name}/{table}/seed{record.seed}"[-128:],
        "group": table[-128:],
        "job_type": "cell",
        "config": json_safe({name: getattr(record, name) for name in _CONFIG}),
        "history": history,
        "summary": json_safe(summary),
        "exit_code": int(record.status != "ok"),
    }


def _board_run(out: Path, index: dict[str, Any]) -> dict[str, Any]:
    # A W&B column holds one type, and an empty list has none.
    rows = [
        {name: "; ".join(map(str, value)) if isinstance(value, list) else value for name, value in row.items()}
        for row in index["rows"]
    ]
    tables = {"leaderboard": rows}
    by_name = {
        (row["dataset"], row["split"], row["budget"], row["context"], row["name"], row["tokenizer"]): row
        for row in rows
    }
    for table in index.get("tables", []):
        if table["measure"] == "bits_per_byte" and table["group"] != "pretrained":
            place = (table["dataset"], table["split"], table["budget"], table["context"])
            ranked = [by_name[(*place, entry["name"], entry["tokenizer"])] | entry for entry in table["ranks"]]
            tables.setdefault("bits_per_byte", []).extend(row | {"table": table["id"]} for row in ranked)
    pictures = {name.removesuffix(".png"): str(out / name) for name in board_files(index) if name.endswith(".png")}
    return {"name": "leaderboard", "job_type": "leaderboard", "tables": tables, "pictures": pictures}


def _send_missing(out: Path, mode: str, timeout: float) -> str | None:
    runs = _missing_runs(out, mode)  # again, since another process may have sent some while this one waited
    if not runs:
        return None
    ledger = _ledger(out, mode)
    sent = read_state(ledger)
    done: list[dict[str, Any]] = []

    def note(report: dict[str, Any]) -> None:
        done.append(report)
        sent[report["id"]] = report.get("url")
        write_atomic(ledger, json_bytes(sent))

    trouble = _run_uploader({"mode": mode, "project": _project(), "folder": str(out), "runs": runs}, timeout, note)
    if len(done) < len(runs):
        return f"W&B: {len(done)} of {counted(len(runs), 'runs')} sent ({trouble}). {RETRY.format(mode=mode)}"
    if mode == "online":
        return f"W&B: {counted(len(runs), 'runs')} sent. {done[-1].get('url') or ''}".rstrip()
    return f"W&B: {counted(len(runs), 'runs')} saved in {out / 'wandb'}. `leaderboard --wandb online` uploads them."


def _run_uploader(job: dict[str, Any], timeout: float, on_sent: Callable[[dict[str, Any]], None]) -> str:
    """Returns what went wrong, for the case that some run was not sent."""
    import psutil

    folder = Path(job["folder"]) / "wandb"
    folder.mkdir(exist_ok=True)
    write_atomic(folder / "job.json", json_bytes(job))
    trouble = f"the uploader ended early; see {folder / 'uploader.log'}"
    family: set[psutil.Process] = set()
    # W&B's socket needs a short path, so its scratch folder cannot lie under `out`.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        (folder / "uploader.log").open("wb") as log,
    ):
        # By path and with -P, so that no module in the user's folder can stand in for ours or W&B's.
        command = [sys.executable, "-P", str(Path(__file__).with_name("uploader.py")), str(folder / "job.json")]
        child = psutil.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            cwd=folder,
            env=_environment(folder, job["mode"], scratch),
            start_new_session=True,
        )
        try:
            for report in _reports(child.stdout, timeout):
                with contextlib.suppress(psutil.Error):  # noted early: an orphan can no longer be found
                    family.update(child.children(recursive=True))
                if "id" in report:
                    on_sent(report)
                trouble = one_line(report.get("error", trouble))[:300]
        finally:
            with contextlib.suppress(psutil.Error):
                family.update(child.children(recursive=True))
            for process in (child, *family):
                with contextlib.suppress(psutil.Error):
                    process.kill()
            child.wait()
            child.stdin.close()
            (folder / "job.json").unlink(missing_ok=True)
    return trouble


def _reports(stream: IO[bytes], timeout: float) -> Iterator[dict[str, Any]]:
    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def read() -> None:
        with stream:
            for line in stream:
                lines.put(line)
        lines.put(b"")

    threading.Thread(target=read, daemon=True).start()
    try:
        while line := lines.get(timeout=timeout):
            with contextlib.suppress(ValueError):
                yield json.loads(line)
    except queue.Empty:
        yield {"error": f"no progress for {timeout:g} seconds"}


def _environment(folder: Path, mode: str, scratch: str) -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if name not in _INHERITED}
    environment.setdefault("WANDB_ERROR_REPORTING", "false")
    environment |= {"WANDB_MODE": mode, "WANDB_SILENT": "true", "WANDB_DIR": str(folder.parent), "TMPDIR": scratch}
    environment["WANDB_BASE_URL"] = _server()  # the one that the key and the ledger belong to
    # Online, the user's own settings may name the team.
    for name in ("DATA", "CACHE", "ARTIFACT", *["CONFIG"] * (mode == "offline")):
        environment[f"WANDB_{name}_DIR"] = str(folder / name.lower())
    if os.environ.get("NETRC"):
        environment["NETRC"] = str(Path(os.environ["NETRC"]).expanduser().resolve())
    return environment
