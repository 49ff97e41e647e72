"""A result goes stale when it would come out differently, and only then."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from benchmark.budgets import BUDGETS
from benchmark.common.paths import ROOT
from benchmark.planning import configs, presets, upgrade
from benchmark.planning.cell import Cell
from benchmark.planning.staleness import stale_keys
from benchmark.records.store import Store, shipped_records
from benchmark.registry.plugins import identify
from benchmark.registry.revisions import SOURCES, source_hash
from tests.benchmark.lab import lab_in

STORED = Path(__file__).parents[1] / "stored"
MINE = """
import benchmark
from torch import nn

class Same(benchmark.LSTM):
    pass

class Deeper(benchmark.LSTM):
    presets = {"smoke": {"layers": 2, "dropout": 0.25}}
"""
PLAIN = """
from torch import nn

def bigram(vocab_size, width=8):
    return nn.Sequential(nn.Embedding(vocab_size, width), nn.Linear(width, vocab_size))
"""


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.setattr(presets, "PRESETS_FILE", tmp_path / "presets.json")
    with lab_in(tmp_path) as lab:
        lab.write("mine.py", MINE)
        lab.write("plain.py", PLAIN)
        ship()
        yield lab
    presets.shipped_searches.cache_clear()


def ship(**best_by_model):
    place = {"budget": "smoke", "tokenizer": "word", "dataset": "other", "split": "strict", "data_digest": ""}
    place |= {"contexts": ["document"]}
    searches = [
        place | {"model": model, "tokens": 9000, "tuning": {"trials": [{"settings": best, "valid_loss": 1.0}]}}
        for model, best in best_by_model.items()
    ]
    presets.PRESETS_FILE.write_text(json.dumps(searches))
    presets.shipped_searches.cache_clear()


def stale_names(out="runs"):
    records = Store(Path(out)).load_all()
    stale = stale_keys(records)
    return {record.name for record in records if record.key in stale}


def test_a_subclass_of_a_baseline_keeps_its_parents_presets_and_tuning(lab, unprobed):
    ship(lstm={"lr": 0.0123, "dropout": 0.3})
    lab.run("--model", "lstm", "--model", "mine.py:Same", "--model", "mine.py:Deeper")
    deeper, parent, same = lab.records()
    assert same.settings == parent.settings and same.test.nats == parent.test.nats and parent.settings["lr"] == 0.0123
    changed = {name: value for name, value in deeper.settings.items() if parent.settings[name] != value}
    assert changed == {"layers": 2, "dropout": 0.25, "width": changed["width"]}


def test_check_builds_what_run_builds(lab, monkeypatch):
    ship(lstm={"lr": 0.0123})
    built = []
    monkeypatch.setattr("benchmark.pipeline.check_run.build_model", lambda _, settings, *a, **k: built.append(settings))
    lab.on_corpus("check", "mine.py:Same", status=1)
    assert built[0]["lr"] == 0.0123


def test_a_new_search_stales_only_the_rows_that_would_start_from_other_settings(lab, unprobed):
    models = ["--model", "plain.py:bigram", "--model", "mine.py:Same", "--model", "katz"]
    lab.run(*models)
    ship(mingru={"lr": 0.5})
    assert not stale_names() and "0 to run" in lab.run(*models)
    ship(lstm={"dropout": 0.3})  # the bigram has none
    assert stale_names() == {"Same"} and "1 to run" in lab.run(*models)
    ship(lstm={"dropout": 0.3, "lr": 0.0123})
    assert stale_names() == {"Same", "bigram"} and "2 to run" in lab.run(*models)
    ship()
    assert stale_names() == {"Same", "bigram"}


def test_a_budget_that_has_changed_stales_the_neural_rows(lab, monkeypatch):
    lab.run("--model", "plain.py:bigram", "--model", "katz")
    monkeypatch.setitem(BUDGETS, "smoke", replace(BUDGETS["smoke"], stall_seconds=1))
    assert not stale_names()
    monkeypatch.setitem(BUDGETS, "smoke", replace(BUDGETS["smoke"], epochs=3))
    assert stale_names() == {"bigram"}


def test_a_row_follows_a_shipped_config_only_if_it_came_from_there(lab, monkeypatch):
    lab.write("rows.toml", '[awd-lstm]\nmodel = "lstm"\nwidth = 8\n')
    lab.run("--config", "rows.toml")
    assert not stale_names()
    [shipped] = configs.read_config(Path("rows.toml"))
    monkeypatch.setitem(configs.shipped_configs(), "awd-lstm", shipped)
    lab.run("--model", "awd-lstm", "--out", "shipped")
    lab.edit("rows.toml", "8", "12")
    monkeypatch.setitem(configs.shipped_configs(), "awd-lstm", *configs.read_config(Path("rows.toml")))
    assert not stale_names() and stale_names("shipped") == {"awd-lstm"}


def test_seeds_left_from_other_settings_are_stale_and_so_is_all_that_was_made_from_them(lab):
    lab.write("rows.toml", '[small]\nmodel = "rnn"\nwidth = 8\n')
    lab.run("--config", "rows.toml", "--seeds", "2", "--model", "small+cache", "--mix", "small+cache+unigram")
    for record in lab.records():
        Store(Path("runs")).save(replace(record, created="2000"))
    lab.edit("rows.toml", "8", "12")
    lab.run("--config", "rows.toml")
    stale = stale_keys(lab.records())
    assert {(record.name, record.seed) for record in lab.records() if record.key not in stale} == {
        ("small", 0),
        ("unigram", 0),
    }


def test_no_published_result_is_stale():
    assert not stale_keys(shipped_records())


@pytest.mark.parametrize("sample", ["format-1-version-0.2", "format-1-parts"])
def test_results_of_the_last_release_are_current_until_their_code_changes(sample, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(STORED / "format-1-parts")
    shutil.copytree(STORED / sample / "results", tmp_path / "results")
    # Layers now get a convolution, and a search, on a ladder too, no longer moves within the noise.
    moved = {"Stateless[width=8]", "Stateful[width=8]"} if "parts" in sample else {"feedforward", "rnn[width=8,tuned]"}
    assert {name for name in stale_names(tmp_path) if not name.startswith("scratch:")} == moved
    changed = {*SOURCES} - {"tuning"}
    monkeypatch.setattr("benchmark.registry.revisions.source_hash", lambda name: name in changed or source_hash(name))
    records = Store(tmp_path).load_all()
    assert stale_names(tmp_path) == moved | {each.name for each in records if each.input_keys or not each.baseline}


def test_a_subclass_with_presets_of_its_own_would_now_differ_from_the_last_releases(lab, make):
    lab.write("same.py", MINE.partition("class Deeper")[0])
    for file, differs in (("mine.py", True), ("same.py", False)):
        record = make("Same", source=str(identify(f"{file}:Same")[1]))
        assert upgrade._would_differ(record, Cell.of(record)) == differs


def test_a_subclass_that_the_last_release_left_untuned_is_stale(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(STORED / "format-1-parts")
    shutil.copytree(STORED / "format-1-parts" / "results", tmp_path / "results")
    monkeypatch.setattr(
        presets, "shipped_tuning", lambda name, _: {"trials": [{"settings": {"lr": 9}, "valid_loss": 1}]}
    )
    assert "LongerLSTM[width=8]" in stale_names(tmp_path)


@pytest.mark.parametrize(
    ("edited", "stale"),
    [("models/mingru.py", True), ("scoring/probes.py", False), ("records/store.py", False), ("errors.py", False)],
)
def test_a_local_edit_is_seen_at_once_if_it_can_change_a_number(edited, stale, tmp_path):
    shutil.copytree(ROOT, tmp_path / "benchmark", ignore=shutil.ignore_patterns("published", "__pycache__"))
    with (tmp_path / "benchmark" / edited).open("a") as file:
        file.write("\nEDITED = True\n")
    code = "from benchmark.registry.revisions import *; "
    code += "print(revision('mingru', 'quick') == pinned()['mingru']['ids']['quick'])"
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    answer = subprocess.run([sys.executable, "-P", "-c", code], env=environment, capture_output=True, text=True)
    assert answer.stdout == f"{not stale}\n", answer.stderr
