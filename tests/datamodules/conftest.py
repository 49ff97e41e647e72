import json
import random
import threading
import time
from datetime import date, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from benchmark.datamodules.corpus import Corpus
from benchmark.datamodules.prepare import prepare
from benchmark.datamodules.request import DataRequest


@pytest.fixture
def prose():
    """Text that shares no long phrase with that of another seed."""

    def make(seed, words=30):
        return " ".join(f"w{number}" for number in random.Random(seed).choices(range(40), k=words))

    return make


@pytest.fixture
def rows(prose):
    """Thirty articles of two lines, one every five days from 3 January 2020."""
    days = [date(2020, 1, 3) + timedelta(5 * n) for n in range(30)]
    return [
        {"id": f"a{n}", "date": day.isoformat(), "text": f'{prose(n)}, café; "naïve" €5\n{prose(-n - 100, 8)}'}
        for n, day in enumerate(days)
    ]


@pytest.fixture
def jsonl(tmp_path):
    def write(records, name="news.jsonl"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        return str(path)

    return write


@pytest.fixture
def prepare_documents():
    def run(documents, settings=None, **options):
        corpus = type("Given", (Corpus,), {"documents": lambda self: documents, **(settings or {})})()
        return prepare(DataRequest("given", **options), corpus)

    return run


@pytest.fixture
def fresh_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PPLBOARD_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


class FileHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path.rsplit("/", 1)[1]
        server.ranges.append(self.headers["Range"])
        if server.refusals:
            status, retry_after = server.refusals.pop(0)
            if status:  # else the connection is dropped unanswered
                self.send_response(status)
                if retry_after:
                    self.send_header("Retry-After", retry_after)
                self.end_headers()
            return
        if name not in server.files:
            self.send_error(404)
            return
        body = server.files[name]
        start = int(self.headers["Range"][6:-1]) if self.headers["Range"] and server.resumes else 0
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body) - start))
        self.end_headers()
        self.wfile.write(body[start:][: server.cut_after.pop(0) if server.cut_after else None])

    def log_message(self, *arguments):
        """Keeps the test output quiet."""


@pytest.fixture
def server(monkeypatch, fresh_cache):
    """Serves `files` by their last name on loopback; breaks off one answer after each of `cut_after` bytes.

    Each of `refusals`, a status and its Retry-After, answers one request first. Pauses go to `waits`, and take no time.
    """
    server = ThreadingHTTPServer(("127.0.0.1", 0), FileHandler)
    server.files, server.ranges, server.cut_after, server.resumes = {}, [], [], True
    server.refusals, server.waits = [], []
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(sleep=server.waits.append, time=time.time))
    server.url = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.delenv("PPLBOARD_OFFLINE")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()
