import errno
import json
import math
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmark.errors import BoardError
from benchmark.records import store as store_module
from benchmark.records.record import Record
from benchmark.records.store import Store, shipped_records

ROOT = Path(__file__).parents[3]


def test_perplexity_weighs_every_token_alike(score):
    assert score([math.log(2), 9 * math.log(8)], [1, 9]).perplexity == pytest.approx(6.9644, abs=1e-4)


def test_a_loss_of_800_overflows_to_infinity_but_keeps_its_bits(score):
    huge = score([1600.0], [2])
    assert huge.perplexity == math.inf
    assert huge.bits_per_token == pytest.approx(800 / math.log(2))


def test_an_infinite_score_is_null_beside_its_count_of_zeros(make, tmp_path):
    record = make("mle", zero_tokens=7)
    Store(tmp_path).save(record)
    stored = json.loads((tmp_path / "results" / f"{record.slot}.json").read_text(), parse_constant=pytest.fail)
    assert (stored["test"]["perplexity"], stored["test"]["zero_tokens"]) == (None, 7)
    assert Store(tmp_path).get(record.slot).test.bits_per_byte == math.inf


def test_records_come_back_as_they_were_saved(make, tmp_path):
    records = [make("a", notes=["naïve"]), make("b", status="failed", cause="out of memory")]
    for record in records:
        Store(tmp_path).save(record)
    assert Store(tmp_path).load() == records
    Store(tmp_path).remove(records[0].slot)
    assert Store(tmp_path).get(records[0].slot) is None


def test_numpy_values_and_a_diverged_curve_are_stored_as_strict_json(make, tmp_path):
    record = make(parameters=np.int64(5), curve=[{"tokens": 1, "train_loss": math.nan, "valid_loss": np.float32(2)}])
    Store(tmp_path).save(record)
    (stored,) = Store(tmp_path).load()
    assert (stored.parameters, stored.curve) == (5, [{"tokens": 1, "train_loss": None, "valid_loss": 2.0}])


def test_slots_are_safe_file_names_and_stay_apart(make):
    names = ["Mine", "mine", "../mine", "mine/", "mine:", "模型", "模", "x" * 300, "x" * 301]
    slots = [make(name, status="failed").slot for name in names]
    assert len({slot.lower() for slot in slots}) == len(names)
    assert all(slot.replace("-", "").replace("_", "").isalnum() and len(slot) < 200 for slot in slots)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda value: value.pop("model"), "missing required field `model`"),
        (lambda value: value.update(seed="0"), "seed"),
        (lambda value: value.update(status="fine"), "status"),
        (lambda value: value.update(test=None), "test score is missing"),
        (lambda value: value["test"].update(nats=None), "nats"),
        (lambda value: value["test"].update(tokens=5), "adds up to"),
        (lambda value: value["test"]["unit_nats"].pop(), "differ in length"),
    ],
)
def test_an_unsound_record_is_refused(make, change, message):
    value = make().to_json()
    change(value)
    with pytest.raises(BoardError, match=message):
        Record.from_json(value)


def test_a_nan_score_is_never_stored(make, score, tmp_path):
    with pytest.raises(BoardError, match="cannot be stored"):
        Store(tmp_path).save(make(test=score([math.nan], [3])))
    assert Store(tmp_path).load() == []


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:500],
        lambda content: b"",
        lambda content: b"[]",
        lambda content: b"\xff" * 50,
        lambda content: content.replace(b'"parameters": 2000000', b'"parameters": 1000000'),
    ],
)
def test_a_damaged_file_is_named_and_set_aside(make, tmp_path, capsys, damage):
    store, sound, broken = Store(tmp_path), make("a"), make("b")
    store.save(sound)
    store.save(broken)
    path = store.folder / f"{broken.slot}.json"
    path.write_bytes(damage(path.read_bytes()))
    assert store.load() == [sound]
    assert str(path) in capsys.readouterr().err
    assert not path.exists()
    assert (store.folder / "damaged" / path.name).exists()


def test_reformatting_a_file_is_no_damage(make, tmp_path):
    store = Store(tmp_path)
    store.save(make())
    (path,) = store.folder.iterdir()
    path.write_text(json.dumps(json.loads(path.read_text()), indent=4, sort_keys=True), newline="\r\n")
    assert store.load() == [make()]


def test_a_newer_format_is_refused_and_left_alone(make, tmp_path):
    store = Store(tmp_path)
    store.save(make())
    (path,) = store.folder.iterdir()
    path.write_text('{"format": 2}')
    for use in (store.load, lambda: store.save(make())):
        with pytest.raises(BoardError, match="upgrade pplboard"):
            use()
    assert path.read_text() == '{"format": 2}'


def test_a_displaced_result_is_kept(make, tmp_path):
    store, old = Store(tmp_path), make()
    store.save(old)
    store.save(old)
    assert not (store.folder / "superseded").exists()
    store.save(replace(old, key="edited"))
    (kept,) = (store.folder / "superseded").iterdir()
    assert json.loads(kept.read_text())["key"] == old.key
    assert [record.key for record in store.load()] == ["edited"]


def test_a_full_disk_leaves_the_old_record_and_no_litter(make, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    store = Store(tmp_path)
    store.save(make())
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=make().slot):
        store.save(make(perplexity=50))
    assert store.load() == [make()]
    assert len(list(store.folder.iterdir())) == 1


def test_two_processes_on_one_slot_never_see_half_a_record(make, tmp_path):
    Store(tmp_path).save(make())
    script = (
        "import os, sys; from benchmark.records.store import Store; store = Store(sys.argv[1])\n"
        "for step in range(25):\n"
        "    (record,) = store.load(); record.key = f'{os.getpid()}-{step}'; store.save(record)"
    )
    writers = [subprocess.Popen([sys.executable, "-c", script, tmp_path], cwd=ROOT) for _ in range(2)]
    assert [writer.wait() for writer in writers] == [0, 0]
    assert len(list((tmp_path / "results" / "superseded").iterdir())) == 50


def test_shipped_records_are_only_read(make, tmp_path, monkeypatch, capsys):
    Store(tmp_path).save(make())
    (tmp_path / "results" / "broken.json").write_text("{")
    monkeypatch.setattr(store_module, "SHIPPED", tmp_path / "results")
    assert shipped_records() == [make()]
    assert "broken.json" in capsys.readouterr().err
    assert (tmp_path / "results" / "broken.json").exists()


def test_each_of_many_records_is_parsed_once_until_it_changes(make, tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda file: None)
    store = Store(tmp_path)
    for seed in range(600):
        store.save(make(status="failed", seed=seed))
    store.load()
    parsed, parse = [], Record.from_json
    monkeypatch.setattr(Record, "from_json", lambda value: parsed.append(value) or parse(value))
    assert len(store.load()) == 600 and not parsed
    store.save(changed := make(status="failed", cause="another"))
    assert store.get(changed.slot).cause == "another"
