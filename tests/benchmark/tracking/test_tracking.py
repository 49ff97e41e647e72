import contextlib
import json
import os
import re
import select
import signal
import socket
import struct
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from pytorch_lightning.loggers import CSVLogger

from benchmark.board.writer import write_board
from benchmark.budgets import BUDGETS
from benchmark.pipeline.job import Job
from benchmark.planning.cell import Cell, Origin
from benchmark.planning.tasks import built_in_task
from benchmark.records.record import Place
from benchmark.records.store import Store
from benchmark.scheduling.live_curves import show_progress
from benchmark.tracking.runs import cell_id, study_run
from benchmark.tracking.sync import Tracker, publish
from tests.benchmark.tracking.server import serving

KEY = "0" * 40
# A client that notes each run, starts a service of its own as the real one does, and fails or hangs on request.
# Questions about the account go to the real client.
MOCK = """
import os, subprocess, sys, time
from unittest import mock

Settings = Table = Image = teardown = mock.Mock()

class Error(Exception):
    pass

def init(**options):
    if os.environ["MOCK"] == "deleted" and "-" not in options["id"]:
        raise Error("Run initialization has timed out")
    if os.environ["MOCK"] == "fail":
        raise ConnectionError("no route to the server")
    with open(os.environ["MOCK_LOG"], "a") as log:
        print(options["mode"], options["project"], options["id"], os.environ["WANDB_BASE_URL"], file=log)
    return mock.Mock(url="http://127.0.0.1/run", finish=finish, settings=mock.Mock(log_internal=os.devnull))

def finish(exit_code):
    if os.environ["MOCK"] == "hang":
        service = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"], start_new_session=True)
        with open(os.environ["MOCK_LOG"] + ".pids", "w") as pids:
            print(os.getpid(), service.pid, file=pids)
        time.sleep(60)

if not sys.argv[1:]:
    sys.path.remove(os.path.dirname(__file__))
    del sys.modules["wandb"]
    import wandb
"""


def read_run(path):
    """The config, history and summary in an offline run's log of length-prefixed chunks."""
    from wandb.proto.wandb_internal_pb2 import Record

    def values(items):
        return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}

    content, place, message = path.read_bytes(), 7, b""
    run = {"history": [], "summary": {}}
    while place + 7 <= len(content):
        if (left := 32768 - place % 32768) < 7:
            place += left
            continue
        _, length, kind = struct.unpack_from("<IHB", content, place)
        message += content[place + 7 : place + 7 + length]
        place += 7 + length
        if kind in (1, 4):
            record, message = Record.FromString(message), b""
            if record.HasField("run"):
                run |= {"id": record.run.run_id, "project": record.run.project, "group": record.run.run_group}
                run |= values(record.run.config.update)
            if record.HasField("history"):
                run["history"].append(values(record.history.item))
            run["summary"] |= values(record.summary.update)
    return run


def fill(out, records, pictures=False):
    for record in records:
        Store(out).save(record)
    write_board(out, Store(out).load(), pictures=pictures)


def have_ended(pids):
    def alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return eventually(lambda: not any(alive(int(pid)) for pid in pids.read_text().split()))


def eventually(condition):
    for _ in range(600):
        if condition():
            return True
        time.sleep(0.05)
    return False


@pytest.fixture
def host():
    """Stands for the server, which no test may reach."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"127.0.0.1:{server.getsockname()[1]}"
        assert not select.select([server], [], [], 0)[0]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, host):
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("WANDB_BASE_URL", f"http://{host}")
    for name in ("WANDB_MODE", "WANDB_PROJECT", "NETRC", "WANDB_IDENTITY_TOKEN_FILE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "home"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def mock_log(tmp_path, monkeypatch, out, make):
    (tmp_path / "client").mkdir()
    (tmp_path / "client" / "wandb.py").write_text(MOCK)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "client"))
    monkeypatch.setenv("MOCK", "work")
    monkeypatch.setenv("MOCK_LOG", str(tmp_path / "log"))
    fill(out, [make()])
    return tmp_path / "log"


def test_without_a_key_each_cell_is_an_offline_run_beside_the_board(out, make, home, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "the-users-own-run")
    cells = {("lstm", "ptb"): 100, ("lstm", "sotu"): 80, ("mle", "ptb"): None, ("mle", "sotu"): None}
    records = [
        make(model, score or 9, zero_tokens=0 if score else 2, dataset=dataset, tokenizer="bpe")
        for (model, dataset), score in cells.items()
    ]
    fill(out, [*records, make(dataset="far", status="unavailable", cause="no network")], pictures=True)
    assert "5 runs saved" in publish(out)

    runs = [read_run(path) for path in out.glob("wandb/offline-run-*/run-*.wandb")]
    assert len({run["id"] for run in runs}) == 5
    assert {run["project"] for run in runs} == {"pplboard"}
    by_cell = {(run["model"], run["dataset"]): run for run in runs if "model" in run}
    assert {cell: run["summary"]["test_perplexity"] for cell, run in by_cell.items()} == pytest.approx(cells)
    history = by_cell["lstm", "ptb"]["history"]
    assert [step["curve/train_loss"] for step in history] == [point["train_loss"] for point in records[0].curve]
    (table_file,) = out.glob("wandb/offline-run-*/files/media/table/leaderboard*.table.json")
    table = json.loads(table_file.read_text())
    rows = [dict(zip(table["columns"], line, strict=True)) for line in table["data"]]
    assert [row["rank"] for row in rows] == [None, 1, 2, 1, 2]
    assert len(list(out.glob("wandb/offline-run-*/files/media/**/*.png"))) == len(list(out.glob("figures/*.png"))) > 0
    assert not list(home.iterdir())
    assert publish(out) is None


def start_training(out, points):
    """Leaves the files of a cell that is training."""
    place = Place("ptb", "strict", "word", "quick", "document")
    cell = Cell(built_in_task("lstm"), place, BUDGETS["quick"], key="key-0", origin=Origin(run_id="mine"))
    (job := Job(out, cell)).create()
    logger = CSVLogger(job.folder, name="curve", flush_logs_every_n_steps=1)
    for step, point in enumerate(points):
        logger.log_metrics({name: value for name, value in point.items() if value is not None}, step)


def test_a_curve_appears_while_its_cell_trains_and_a_study_is_one_group(out, make):
    record, shown = make(key="key-0", run_id="mine"), {}
    start_training(out, record.curve[:6])
    with contextlib.closing(Tracker(out, "offline", "mine", "study/lstm")) as tracker:
        show_progress(tracker, shown)
        assert eventually(lambda: list(out.glob("wandb/offline-run-*/run-*.wandb"))) and list(shown.values()) == [6]
        start_training(out, record.curve[4:12])  # resumed from a little earlier
        show_progress(tracker, shown)
        assert list(shown.values()) == [12]
        fill(out, [record, replace(make("rnn"), run_id="earlier")])
        show_progress(tracker, shown)
        study = study_run(tracker.group, out / "leaderboard.md", [], {"comparisons": [{"against": "rnn"}]})
        assert "4 runs saved" in tracker.publish([study])
    runs = [read_run(path) for path in out.glob("wandb/offline-run-*/run-*.wandb")]
    assert sorted(run["group"] for run in runs) == ["", "ptb/strict/word/quick/document/rnn", *["study/lstm"] * 2]
    [run] = [run for run in runs if run.get("model") == "lstm"]
    assert [step["curve/train_loss"] for step in run["history"]] == [point["train_loss"] for point in record.curve]
    assert run["summary"]["test_perplexity"] == pytest.approx(100) and publish(out) is None


def test_an_upload_that_the_server_refuses_is_sent_again(out, make, monkeypatch):
    fill(out, [record := make()])
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    with serving() as server:
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        for server.refused in ({"file_stream": 400}, {"files": 403}):
            assert re.search(r"0 of 2 runs sent \(.*refused.* 40[03] ", publish(out))
        server.refused = {}
        server.streamed.clear()
        assert "W&B: 2 runs sent" in publish(out) and publish(out) is None
    history = [json.loads(line) for line in server.streamed[cell_id(record)]["wandb-history.jsonl"]]
    assert [step["curve/train_loss"] for step in history] == [point["train_loss"] for point in record.curve]
    assert server.runs[cell_id(record)]["groupName"] == "ptb/strict/word/quick/document/lstm"
    assert any(name.startswith("media/table/leaderboard") for name in server.files)


def test_a_client_that_fails_during_training_gets_another_try_at_the_end(out, mock_log, make, monkeypatch):
    monkeypatch.setenv("MOCK", "fail")
    with contextlib.closing(Tracker(out, "offline", "mine")) as tracker:
        for name in ("rnn", "katz", "mle"):
            tracker.show(make(name), finished=False)
        assert eventually(lambda: tracker._uploader.has_ended)
        monkeypatch.setenv("MOCK", "work")
        assert "2 runs saved" in tracker.publish()


def test_a_hanging_client_is_killed_and_the_upload_can_be_retried(out, mock_log, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    monkeypatch.setenv("MOCK", "hang")
    assert "0 of 2 runs sent (no progress for 3 seconds)" in publish(out, timeout=3)
    assert have_ended(mock_log.with_suffix(".pids"))
    assert "lstm" in (out / "leaderboard.md").read_text()
    monkeypatch.setenv("MOCK", "work")
    assert "2 runs sent" in publish(out, "online")
    first, retried, _ = mock_log.read_text().splitlines()
    assert first == retried


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_upload_leaves_no_process(out, mock_log, stop):
    script = (
        "import signal, sys; from benchmark.tracking.sync import publish\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler); publish(sys.argv[1])"
    )
    environment = os.environ | {"MOCK": "hang", "TMPDIR": str(out.parent)}
    command = [sys.executable, "-c", script, out]
    parent = subprocess.Popen(command, cwd=Path(__file__).parents[3], env=environment, stderr=subprocess.DEVNULL)
    pids = mock_log.with_suffix(".pids")
    assert eventually(lambda: pids.exists() and pids.read_text())
    parent.send_signal(stop)
    assert parent.wait() != 0
    assert have_ended(pids)


def test_a_failing_client_is_a_line_and_no_error(out, mock_log, monkeypatch):
    monkeypatch.setenv("MOCK", "fail")
    assert "no route to the server" in publish(out)


def test_what_is_sent_is_remembered_for_each_mode(out, mock_log, make, home, host, monkeypatch):
    monkeypatch.setenv("WANDB_PROJECT", "mine")
    assert "no key" in publish(out, "online")
    assert "2 runs saved" in publish(out)
    (home / ".netrc").write_text(f"machine {host}\n  login user\n  password {KEY}\n")
    monkeypatch.setenv("WANDB_MODE", "offline")
    assert publish(out) is None
    monkeypatch.delenv("WANDB_MODE")
    assert "2 runs sent" in publish(out, "online")
    fill(out, [make("rnn")])
    assert "2 runs sent" in publish(out)
    assert publish(out, "online") is None
    sent = [line.split()[:2] for line in mock_log.read_text().splitlines()]
    assert sent == [["offline", "mine"]] * 2 + [["online", "mine"]] * 4


def test_deleted_runs_block_no_upload(out, mock_log, make, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    monkeypatch.setenv("MOCK", "deleted")
    fill(out, [make("rnn"), make("katz")])
    assert "W&B: 4 runs sent" in publish(out)
    assert publish(out) is None


def test_the_server_that_login_saved_is_used_with_its_key_and_its_own_ledger(out, mock_log, home, host, monkeypatch):
    for name in ("WANDB_BASE_URL", "WANDB_CONFIG_DIR"):
        monkeypatch.delenv(name)
    (home / ".config/wandb").mkdir(parents=True)
    (home / ".netrc").write_text(f"machine {host}\n  login user\n  password {KEY}\n")
    for server, mode in ((f"http://{host}", "auto"), (f"https://{host}", "online")):
        (home / ".config/wandb/settings").write_text(f"[default]\nbase_url = {server}\n")
        assert "2 runs sent" in publish(out, mode)
        assert mock_log.read_text().split()[-1] == server


def test_with_nothing_to_send_no_client_is_started(out, mock_log, monkeypatch):
    assert "2 runs saved" in publish(out)
    monkeypatch.setattr(subprocess, "Popen", pytest.fail)
    assert publish(out) is None


def test_off_and_disabled_do_nothing(out, mock_log, monkeypatch):
    assert publish(out, "off") is None
    monkeypatch.setenv("WANDB_MODE", "disabled")
    assert publish(out) is None
    assert not (out / "wandb").exists()
