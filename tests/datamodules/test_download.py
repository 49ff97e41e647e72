import hashlib
import random
import socket
import time
from email.utils import formatdate

import pytest
import urllib3

from benchmark.datamodules.corpora import published
from benchmark.datamodules.errors import DatasetUnavailable
from benchmark.datamodules.prepare import prepare
from benchmark.datamodules.readers import download
from benchmark.datamodules.readers.download import Remote
from benchmark.datamodules.readers.sources import Sources
from benchmark.datamodules.request import DataRequest

BLOCK = 1 << 16
CONTENT = random.Random(0).randbytes(5 * BLOCK)


def fetch(url):
    remote = Remote(f"{url}/file", len(CONTENT), hashlib.sha256(CONTENT).hexdigest())
    return Sources("demo", None).fetch("file", remote, "the file")


def cached_files(cache):
    return [path.name for path in cache.rglob("*") if path.is_file() and path.suffix != ".lock"]


def test_a_file_is_announced_with_its_size_and_fetched_once(server, capsys):
    server.files["file"] = CONTENT
    assert fetch(server.url).read_bytes() == fetch(server.url).read_bytes() == CONTENT
    assert server.ranges == [None]
    assert "(0.3 MB)" in capsys.readouterr().err


@pytest.mark.parametrize("resumes", [True, False])
def test_a_broken_download_goes_on(server, resumes):
    server.files["file"], server.cut_after, server.resumes = CONTENT, [2 * BLOCK], resumes
    assert fetch(server.url).read_bytes() == CONTENT
    assert server.ranges == [None, f"bytes={2 * BLOCK}-"]


def test_the_next_run_resumes(server):
    server.files["file"], server.cut_after = CONTENT, [BLOCK, *[0] * download.RETRIES]
    with pytest.raises(DatasetUnavailable, match="next run resumes"):
        fetch(server.url)
    assert fetch(server.url).read_bytes() == CONTENT
    assert server.ranges[-1] == f"bytes={BLOCK}-"


@pytest.mark.parametrize("status", [429, 500, 502, 503, 504, None])
def test_a_passing_failure_is_retried_with_growing_pauses(server, status):
    server.files["file"], server.refusals = CONTENT, [(status, None)] * 5
    assert fetch(server.url).read_bytes() == CONTENT
    assert server.waits == [2, 4, 8, 16]  # the first retry is at once


def test_a_lasting_failure_is_given_up(server):
    server.files["file"], server.refusals = CONTENT, [(503, None)] * 6
    with pytest.raises(DatasetUnavailable, match=r"HTTP 503.*--data-dir"):
        fetch(server.url)
    assert len(server.ranges) == 6


def test_new_bytes_earn_new_retries(server):
    server.files["file"], server.cut_after = CONTENT, [BLOCK, 0, 0, 0] * 3
    assert fetch(server.url).read_bytes() == CONTENT
    assert server.waits == [2, 4, 8] * 3


def test_retry_after_is_honoured_as_seconds_and_as_a_date(server):
    server.files["file"] = CONTENT
    server.refusals = [(429, "7"), (503, formatdate(time.time() + 50, usegmt=True))]
    assert fetch(server.url).read_bytes() == CONTENT
    assert server.waits == [7, pytest.approx(50, abs=10)]


def test_a_very_long_retry_after_is_cut_short(server):
    server.files["file"], server.refusals = CONTENT, [(429, "3600")]
    assert fetch(server.url).read_bytes() == CONTENT
    assert server.waits == [download.LONGEST_WAIT]


def test_a_malformed_retry_after_is_named(server):
    server.refusals = [(429, "soon")]
    with pytest.raises(DatasetUnavailable, match=r"InvalidHeader.*--data-dir"):
        fetch(server.url)


def test_a_spoilt_partial_file_is_started_afresh(server, fresh_cache):
    server.files["file"] = CONTENT
    (fresh_cache / "downloads" / "demo").mkdir(parents=True)
    (fresh_cache / "downloads" / "demo" / "file.part").write_bytes(b"rubbish")
    assert fetch(server.url).read_bytes() == CONTENT


def test_an_error_page_fails_the_checksum_and_nothing_is_cached(server, fresh_cache):
    server.files["train-00000-of-00001.parquet"] = b"<html>Please log in</html>"
    with pytest.raises(DatasetUnavailable, match=r"fails its checksum.*--data-dir"):
        prepare(DataRequest("wikitext-2"))
    assert cached_files(fresh_cache) == []


def test_a_missing_file_and_a_dead_server_are_named(server):
    with pytest.raises(DatasetUnavailable, match="HTTP 404"):
        fetch(server.url)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(DatasetUnavailable, match="out of reach"):
            fetch(f"http://127.0.0.1:{deaf.getsockname()[1]}")
    assert server.waits == []


def test_a_server_that_never_answers_is_given_up(server, monkeypatch):
    monkeypatch.setattr(download, "READ_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as mute, pytest.raises(DatasetUnavailable, match="out of reach"):
        fetch(f"http://127.0.0.1:{mute.getsockname()[1]}")


def test_a_first_answer_that_is_slow_is_waited_for_again(server, monkeypatch):
    connect, limits = urllib3.util.connection.create_connection, []

    def slow(address, timeout, **options):
        limits.append(timeout)
        if timeout < 10:
            raise TimeoutError
        return connect(address, timeout, **options)

    monkeypatch.setattr(urllib3.util.connection, "create_connection", slow)
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    server.files["file"] = CONTENT
    assert fetch(server.url).read_bytes() == CONTENT and download.why_hub_unreachable() is None
    assert limits == [4, 8, 16] * 2


def test_offline_sends_no_request(server, monkeypatch):
    monkeypatch.setenv("PPLBOARD_OFFLINE", "1")
    with pytest.raises(DatasetUnavailable, match="PPLBOARD_OFFLINE"):
        fetch(server.url)
    assert server.ranges == []


def test_a_damaged_download_is_fetched_again(server, capsys):
    server.files["file"] = CONTENT
    fetch(server.url).write_bytes(CONTENT[::-1])
    assert fetch(server.url).read_bytes() == CONTENT
    assert "is damaged" in capsys.readouterr().err


def test_a_mirror_stands_in_for_the_hub_alone(server):
    assert all(remote.url.startswith(server.url) for remote in published.remotes("wikitext-103").values())
    assert not any(remote.url.startswith(server.url) for remote in published.remotes("ptb").values())
