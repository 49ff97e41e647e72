"""Controls, `context`, `--window` and `ladder`, on a tiny corpus."""

import json
import shutil
from pathlib import Path

import pytest

import benchmark
from benchmark.pipeline import controls
from benchmark.records import store
from benchmark.records.store import Store
from benchmark.training import tuning
from tests.benchmark.lab import lab_in

MODELS = """
import torch
from torch import nn

class Positions(nn.Module):
    def __init__(self, vocab_size, width=16):
        super().__init__()
        self.words, self.places = nn.Embedding(vocab_size, width), nn.Embedding(16, width)
        self.head = nn.Linear(width, vocab_size)

    def forward(self, tokens):
        return self.head(self.words(tokens) + self.places(torch.arange(tokens.shape[1])))

class ShortMask(Positions):
    def forward(self, tokens):
        mask = torch.ones(tokens.shape[1], tokens.shape[1])
        mask[:16, :16] = mask[:16, :16].tril()
        return self.head(self.words(tokens) + mask @ self.words(tokens) / 16)

class Fixed(Positions):
    def __init__(self, vocab_size):
        super().__init__(vocab_size)
"""


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.setattr(controls, "_MOST_MOVES", 1)
    monkeypatch.setattr(controls, "_DYNAMIC_TOKENS", 128)
    with lab_in(tmp_path) as lab:
        lab.write("mine.py", MODELS)
        yield lab


def as_json(output):
    return json.loads(output[output.index("{\n") :])


def test_a_control_is_a_row_that_trains_nothing_and_can_be_loaded(lab):
    lab.run("--model", "lstm", "--set", "lstm.layers=2")
    names = ["lstm[layers=2]+cache", "lstm[layers=2]+dynamic", "kneser-ney+cache"]
    output = lab.run(*(word for name in names for word in ("--model", name)), "--mix", "kneser-ney+cache+unigram")
    assert "Plan: 6 to run, 1 already done" in output
    rows = lab.rows()
    assert all(row["rank"] and ("_control_" in row["table"]) == ("+" in name) for name, row in rows.items())
    assert rows["lstm+cache[layers=2]"]["train_flops"] == rows["lstm[layers=2]"]["train_flops"] > 0
    assert "continuous" in rows["lstm+cache[layers=2]"]["notes"][0] and "unigram" in rows[names[2]]["notes"][0]
    texts = [json.loads(line)["text"] for line in Path("corpus/test.jsonl").read_text().splitlines()]
    for name, row in zip(names, ("lstm+cache[layers=2]", "lstm+dynamic[layers=2]", names[2]), strict=True):
        scores = benchmark.load(name).score_all(texts)
        bits = sum(score.bits for score in scores) / sum(len(score.tokens) for score in scores)
        assert bits == pytest.approx(rows[row]["bits_per_token"], abs=1e-4)
    assert "control: continuous cache against none" in lab.cli("compare", names[0], "lstm")


def test_a_mixture_of_one_models_controls_counts_its_training_once(lab):
    lab.run("--model", "lstm", "--mix", "lstm+cache+lstm+dynamic", "--mix", "lstm+unigram")
    rows = lab.rows()
    for cost in ("parameters", "tokens_trained", "train_flops", "train_seconds"):
        assert rows["lstm+cache+lstm+dynamic"][cost] == rows["lstm"][cost] > 0
    assert rows["lstm+cache+lstm+dynamic"]["table"] == rows["lstm+cache"]["table"]
    assert rows["lstm+unigram"]["table"] == rows["lstm"]["table"]


def test_a_control_follows_its_model_when_that_changes(lab):
    command = ["--model", "mine.py:Positions+cache", "--window", "16"]
    lab.run(*command)
    assert "Plan: 0 to run" in lab.run(*command)
    lab.edit("mine.py", "self.words(tokens) + self.places", "2 * self.words(tokens) + self.places")
    lab.cli("leaderboard")
    assert [row["stale"] for row in lab.rows().values()] == [True, True]
    assert "Plan: 2 to run" in lab.run(*command)


def test_what_learns_across_documents_is_ranked_apart(lab):
    lab.run("--model", "rnn+dynamic", "--model", "rnn+cache", "--context", "stream")
    adaptive = {name: row["adaptive"] for name, row in lab.rows().items()}
    assert adaptive == {"rnn": False, "rnn+cache": False, "rnn+dynamic": True}


@pytest.mark.parametrize(
    ("model", "message"), [("katz+dynamic", "for the neural"), ("rnn+cache+dynamic", "two controls")]
)
def test_a_control_that_makes_no_sense_is_refused(lab, model, message):
    assert message in lab.run("--model", model, status=2)


def test_context_scores_the_same_tokens_and_says_what_a_model_cannot_take(lab):
    models = ["lstm", "mine.py:Positions", "mine.py:ShortMask", "kneser-ney"]
    lab.run(*(word for name in models for word in ("--model", name)), "--window", "16")
    board = lab.rows()
    assert set(board) == {"lstm", "Positions", "ShortMask", "kneser-ney"}
    rows = {(row["model"], row["length"]): row for row in as_json(lab.cli("context", *models, "--json"))["rows"]}
    assert {length for _, length in rows} == {16, 32, 64}  # the documents have 61 tokens
    for name in ("lstm", "kneser-ney"):
        assert rows[name, 64]["test_perplexity"] == pytest.approx(board[name]["test_perplexity"], rel=1e-5)
    change = rows["lstm", 64]
    assert change["percent_low"] <= change["percent"] <= change["percent_high"]
    assert rows["Positions", 16]["status"] == "ok"
    assert "cannot take 32 tokens" in rows["Positions", 32]["cause"]
    assert "sees the future" in rows["ShortMask", 32]["cause"]
    assert lab.rows().keys() == board.keys() and "## Context" in Path("runs/leaderboard.md").read_text()

    lab.edit("mine.py", "/ 16", "/ 8")
    assert "is stale" in lab.cli("context", "ShortMask", "--lengths", "16")
    shutil.rmtree("runs/checkpoints")
    assert "Plan: 0 to run" in lab.cli("context", "lstm", "--lengths", "16,64")
    assert "but not its weights" in lab.cli("context", "lstm", "--lengths", "8", status=2)


def test_published_baselines_bring_every_seed_and_their_context_curves(lab, monkeypatch, unprobed):
    lab.run("--model", "rnn", "--seeds", "3", "--out", "theirs")
    curve = ["context", "rnn", "--lengths", "16,64", "--json"]
    published = as_json(lab.cli(*curve, "--out", "theirs"))["rows"]
    monkeypatch.setattr(store, "SHIPPED", lab.folder / "theirs/results")
    assert "0 to run, 3 already done" in lab.run("--model", "rnn", "--published-baselines")
    assert sorted(record.seed for record in lab.records()) == [0, 1, 2]
    assert as_json(lab.cli(*curve))["rows"] == published


def test_context_on_an_outdated_row_does_not_make_it_current(lab):
    lab.run("--model", "unigram")
    lab.edit("corpus/test.jsonl", "w1 w2", "w2 w1")
    lab.run("--model", "katz")
    assert "is stale" in lab.cli("context", "unigram", "--lengths", "16")
    lab.cli("leaderboard")
    assert {name: row["stale"] for name, row in lab.rows().items()} == {"unigram": True, "katz": False}


def test_a_mixture_takes_a_later_control_and_a_row_whose_name_begins_like_one(lab):
    lab.run("--model", "kneser-ney")
    config = lab.write("rows.toml", '[cache-free]\nmodel = "katz"')
    lab.run("--config", config, "--mix", "kneser-ney+cache+cache-free")
    assert set(lab.rows()) == {"kneser-ney", "kneser-ney+cache", "cache-free", "kneser-ney+cache+cache-free"}


def test_a_window_keeps_the_tokens_of_a_step_and_a_longer_prefix_is_pointed_out(lab):
    lab.run("--model", "transformer", "--model", "feedforward", "--window", "8")
    settings = {record.name: (record.settings["window"], record.settings["batch_tokens"]) for record in lab.records()}
    assert settings == {"transformer": (8, 256), "feedforward": (4, 256)}
    assert "reads at most the last 8" in lab.cli("generate", "transformer", "w1 " * 9)
    assert "warning" not in lab.cli("generate", "transformer", "w1 " * 8)


def test_a_ladder_grows_sizes_and_tokens_and_carries_the_rate_up(lab, monkeypatch, unprobed):
    monkeypatch.setattr(tuning, "_MOST_MOVES", {"lr": 1})
    command = ["ladder", "feedforward", "--wandb", "off", "--json"]
    rungs = as_json(lab.on_corpus(*command))["rungs"]
    for field in ("parameters", "train_flops"):
        assert [rung[field] for rung in rungs] == sorted({rung[field] for rung in rungs})
    assert [rung["epochs"] for rung in rungs] == [0.5, 1, 2, 4] and rungs[-1]["repeats_text"]
    records = sorted(Store(Path("runs")).load_all(), key=lambda record: record.rung)
    firsts = [record.tuning["trials"][0]["settings"] for record in records[1:]]
    assert firsts == [{"lr": record.settings["lr"]} for record in records[:-1]]
    again = lab.on_corpus(*command)
    assert again.count("Plan: 0 to run") == 4 and as_json(again)["rungs"] == rungs and not lab.rows()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["katz"], "neural models"), (["mine.py:Fixed"], "named `width`"), (["rnn", "--set", "rnn.width=8"], "itself")],
)
def test_what_has_no_sizes_is_refused_a_ladder(lab, arguments, message):
    assert message in lab.on_corpus("ladder", *arguments, status=2)
