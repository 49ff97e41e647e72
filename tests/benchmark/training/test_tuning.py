"""`--tune N`: the same trials for every neural model, chosen on valid."""

import math

import numpy as np
import pytest

from benchmark.datamodules.storage.prepared import Prepared
from benchmark.errors import CellError
from benchmark.pipeline import run_cell
from benchmark.training.tuning import trial_settings, tune
from tests.benchmark.lab import lab_in

BIGRAM = """
from torch import nn

class Bigram(nn.Module):
    def __init__(self, vocab_size, dropout=0):
        super().__init__()
        self.layers = nn.Sequential(nn.Embedding(vocab_size, 16), nn.Dropout(dropout), nn.Linear(16, vocab_size))

    def forward(self, tokens):
        return self.layers(tokens)
"""


def test_every_model_gets_its_own_settings_and_then_the_same_points():
    one, other = trial_settings({"lr": 0.001, "dropout": 0.1}, 6), trial_settings({"lr": 10.0, "dropout": 0.3}, 6)
    assert one[0] == {"lr": 0.001, "dropout": 0.1} and len({trial["lr"] for trial in one}) == 6
    assert [trial["lr"] * 10_000 for trial in one] == pytest.approx([trial["lr"] for trial in other])
    assert [trial["dropout"] for trial in one[1:]] == [trial["dropout"] for trial in other[1:]]
    assert all(2.5 <= trial["lr"] <= 40 and 0 <= trial["dropout"] <= 0.5 for trial in other)
    assert trial_settings({"lr": 0.001}, 3) == [{"lr": trial["lr"]} for trial in one[:3]]


def test_a_diverged_trial_loses_and_finished_trials_are_not_repeated(tmp_path):
    tried = []

    def valid_loss(trial, folder):
        tried.append(trial)
        if trial == 0:
            raise FloatingPointError
        if tried == [0, 1, 2]:
            raise KeyboardInterrupt
        return [math.nan, 2.0, 3.0][trial]

    with pytest.raises(KeyboardInterrupt):
        tune([{}] * 3, valid_loss, tmp_path / "three", lambda: None)
    assert tune([{}] * 3, valid_loss, tmp_path / "three", lambda: None) == 1
    assert tried == [0, 1, 2, 2]
    with pytest.raises(CellError, match="Every tuning trial diverged"):
        tune([{}], valid_loss, tmp_path / "one", lambda: None)


def test_tuning_is_equal_and_never_sees_test(tmp_path, monkeypatch):
    runs, train = [], run_cell.train

    def noting(model, config):
        history = train(model, config)
        runs.append((model.name, config, model.settings, history.best_loss))
        return history

    monkeypatch.setattr(run_cell, "train", noting)
    with lab_in(tmp_path) as lab:
        lab.write("bigram.py", BIGRAM)
        lab.run("--model", "bigram.py:Bigram", "--model", "lstm", "--model", "unigram", "--tune", 3, "--seeds", 2)
        records = lab.records()
        assert set(lab.rows()) == {"Bigram[tune=3]", "lstm[tune=3]", "unigram"}
        assert "3 trials" in lab.cli("compare", "Bigram", "lstm")
    data = Prepared.open(runs[0][1].valid.tokens.filename.parent)
    assert all(np.array_equal(config.valid.tokens, data.valid.tokens) for _, config, _, _ in runs)
    assert len({config.tokens for _, config, _, _ in runs}) == 1
    for name in ("Bigram", "lstm"):
        own = [(loss, settings.lr, settings.dropout) for model, _, settings, loss in runs if model == name]
        seeds = sorted((record for record in records if record.model == name), key=lambda record: record.seed)
        assert len(own) == 3 + 2 and len({run[1:] for run in own}) == 3
        loss, *best = min(own[:3])
        assert all([seed.settings["lr"], seed.settings["dropout"]] == best and seed.trials == 3 for seed in seeds)
        assert seeds[0].valid.loss == pytest.approx(loss) != seeds[1].valid.loss
