import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from benchmark.datamodules import build
from benchmark.datamodules.errors import DamagedCache, DataError
from benchmark.datamodules.prepare import prepare
from benchmark.datamodules.request import DataRequest
from benchmark.datamodules.storage import cache
from benchmark.datamodules.storage.prepared import Prepared


@pytest.fixture
def wanted(jsonl, rows, fresh_cache):
    return DataRequest(jsonl(rows))


@pytest.fixture
def builds(monkeypatch):
    calls, real = [], build.build
    monkeypatch.setattr(build, "build", lambda *arguments: calls.append(real(*arguments)))
    return calls


@pytest.mark.parametrize("large_file", [cache.LARGE_FILE, 1])
def test_one_edited_word_makes_the_cache_stale(wanted, monkeypatch, large_file):
    monkeypatch.setattr(cache, "LARGE_FILE", large_file)
    before, path = prepare(wanted), Path(wanted.dataset)
    stat = path.stat()
    path.write_text(path.read_text().replace("w11", "w12", 1))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    after = prepare(wanted)
    assert after.digest != before.digest and after.text_digest != before.text_digest


def test_runs_at_the_same_time_build_once(wanted, builds):
    with ThreadPoolExecutor(4) as pool:
        assert len({prepared.digest for prepared in pool.map(prepare, [wanted] * 4)}) == 1
    assert len(builds) == 1


@pytest.mark.parametrize("damage", ["flip", "truncate", "delete"])
def test_damage_to_any_file_is_named_and_mended(wanted, capsys, damage):
    folder = prepare(wanted).folder
    good = {path: path.read_bytes() for path in folder.iterdir()}
    for path, content in good.items():
        path.unlink()
        if damage != "delete":
            middle = len(content) // 2
            flipped = content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]
            path.write_bytes(flipped if damage == "flip" else content[:middle])
        assert prepare(wanted).folder == folder
        assert str(path) in capsys.readouterr().err
        assert path.read_bytes() == content
    assert len(list(folder.parent.glob("*.damaged-*"))) == len(good)


def test_a_folder_can_be_moved_opened_and_verified(wanted, tmp_path):
    prepared = prepare(wanted)
    moved = Prepared.open(shutil.copytree(prepared.folder, tmp_path / "moved"))
    assert (moved.digest, moved.audit) == (prepared.digest, prepared.audit)
    with (moved.folder / "test.tokens").open("r+b") as file:
        file.write(b"\xff")
    with pytest.raises(DamagedCache, match=r"test\.tokens"):
        Prepared.open(moved.folder)


def test_a_full_disk_leaves_no_entry(wanted, fresh_cache, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(build, "write_prepared", full)
        with pytest.raises(DataError, match=r"No space left.*PPLBOARD_CACHE"):
            prepare(wanted)
    assert not [path for path in (fresh_cache / "prepared").iterdir() if path.is_dir()]


def test_what_a_killed_run_left_is_cleared(wanted):
    prepared = prepare(wanted)
    partial = prepared.folder.rename(f"{prepared.folder}.partial")
    assert prepare(wanted).digest == prepared.digest
    assert not partial.exists()
