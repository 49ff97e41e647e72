"""A researcher's own model, from their file to the board."""

import json
import math
import sys

import pytest
import torch
from safetensors.torch import load_file

from benchmark.registry.builtin import built_ins
from benchmark.registry.loading import load_class
from benchmark.registry.plugins import entry_points, identify
from tests.benchmark.lab import lab_in

MINE = """
from torch import nn
{imports}

class Mine(nn.Module):
    def __init__(self, vocab_size, width=16):
        super().__init__()
        self.embed, self.out = nn.Embedding(vocab_size, width), nn.Linear(width, vocab_size)

    def forward(self, tokens):
        x = self.embed(tokens)
        {step}
        return {result}
"""
STEP_LINE, RETURN_LINE = 11, 12

SUBCLASS = """
from dataclasses import dataclass

import torch
from torch import nn

from benchmark import NeuralModel


class Gru(NeuralModel):
    recurrent = True

    @dataclass(frozen=True)
    class Settings(NeuralModel.Settings):
        layers: int = 1

    def __init__(self, vocab_size, **settings):
        super().__init__(vocab_size, **settings)
        self.gru = nn.GRU(self.embedding_size, self.embedding_size, self.settings.layers, batch_first=True)
        self.register_buffer("steps", torch.zeros(()))

    def body(self, x, state):
        x, last = self.gru(x, state and state[0].transpose(0, 1).contiguous().to(x.dtype))
        return x, (last.transpose(0, 1),)

    def configure_optimizers(self):
        optimizer = torch.optim.RMSprop(self.parameters(), self.settings.lr)
        optimizer.register_step_post_hook(lambda *_: self.steps.add_(1))
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, self.settings.lr, total_steps=self.trainer.estimated_stepping_batches
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}
"""


def mine(imports="", step="pass", result="self.out(x)"):
    return MINE.format(imports=imports, step=step, result=result)


@pytest.fixture
def lab(tmp_path):
    with lab_in(tmp_path) as made:
        yield made


def built(text):
    return load_class(identify(text)[1])(5)


def test_a_plug_in_joins_the_baselines(lab, monkeypatch):
    few = {name: built_ins()[name] for name in ("kneser-ney", "lstm", "transformer")}
    monkeypatch.setattr("benchmark.planning.selection.built_ins", lambda: few)
    lab.write("models/mine.py", mine())
    assert "Mine against" in lab.run("--all", "--model", "models/mine.py:Mine")
    rows = lab.rows()
    assert set(rows) == {*few, "Mine"} and {row["status"] for row in rows.values()} == {"ok"}
    assert len({row["test_tokens"] for row in rows.values()}) == 1
    assert len({record.tokens_trained for record in lab.records() if record.kind == "neural"}) == 1
    assert "0 to run" in lab.run("--all", "--model", "models/mine.py:Mine")


def test_weights_under_edited_code_get_a_warning(lab):
    lab.write("mine.py", mine())
    lab.run("--model", "mine.py:Mine")
    lab.write("mine.py", mine() + "# A comment changes nothing.\n")
    assert "warning" not in lab.cli("score", "mine.py:Mine", "we must")
    lab.write("mine.py", mine(step="x = 2 * x"))
    assert "has changed since it was trained" in lab.cli("score", "Mine", "we must")


def test_a_class_of_the_same_name_in_another_file_is_not_taken_for_it(lab):
    lab.write("v1.py", mine())
    lab.write("v2.py", mine(result="2 * self.out(x)"))
    lab.run("--model", "v1.py:Mine")
    assert "No row was trained from" in lab.cli("compare", "v2.py:Mine", "v1.py:Mine", status=2)


def test_seeds_give_a_verdict_on_the_models_and_a_model_ties_with_itself(lab):
    lab.write("mine.py", mine())
    lab.run("--model", "mine.py:Mine", "--model", "kneser-ney", "--seeds", 3)
    assert len({record.test.nats for record in lab.records() if record.model == "Mine"}) == 3
    assert json.loads(lab.cli("compare", "mine.py:Mine", "kneser-ney", "--json"))[0]["measured"] == "better"
    assert json.loads(lab.cli("compare", "Mine@0", "Mine@1", "--json"))[0]["measured"] == "no clear difference"
    assert "Did you mean 'Mine'?" in lab.cli("compare", "Mein", "kneser-ney", status=2)


@pytest.mark.parametrize("packages", [True, False])
@pytest.mark.parametrize("standing_in", [".", "models", "../elsewhere"])
@pytest.mark.parametrize(
    "imports", ["from .layers import GAIN", "from models.layers import GAIN", "from layers import GAIN"]
)
def test_a_plug_in_imports_its_neighbours(lab, monkeypatch, packages, standing_in, imports):
    lab.write("elsewhere/notes.txt")
    lab.write("repo/models/layers.py", "GAIN = 0")
    file = lab.write("repo/models/mine.py", mine(imports, result="GAIN * self.out(x)"))
    if packages:
        lab.write("repo/models/__init__.py")
    monkeypatch.chdir(lab.folder / "repo" / standing_in)
    tokens = torch.zeros(1, 2, dtype=torch.int64)
    assert built(f"{file}:Mine")(tokens).exp().max().item() == pytest.approx(0.2)
    lab.write("repo/models/layers.py", "GAIN = 9")
    assert built(f"{file}:Mine")(tokens).exp().max() > 0.21


def test_two_repositories_keep_their_own_models_packages(lab):
    for gain, name in enumerate("ab"):
        lab.write(f"{name}/models/__init__.py")
        lab.write(f"{name}/models/layers.py", f"GAIN = {gain}")
        lab.write(f"{name}/models/mine.py", mine("from models.layers import GAIN") + "    gain = GAIN")
    assert [built(f"{name}/models/mine.py:Mine").module.gain for name in "aba"] == [0, 1, 0]


@pytest.mark.parametrize("name", ["random.py", "torch.py", "benchmark.py", "v1.2-final.py", "my models/mine.py"])
def test_a_file_may_have_any_name(lab, name):
    lab.write(name, mine())
    libraries = [sys.modules[library] for library in ("random", "torch", "benchmark")]
    assert built(f"{name}:Mine").module.out.out_features == 5
    assert libraries == [sys.modules[library] for library in ("random", "torch", "benchmark")]


def test_editing_what_a_plug_in_imports_makes_its_row_stale(lab):
    lab.write("models/layers.py", "GAIN = 1")
    lab.write("models/mine.py", mine("from .layers import GAIN", result="GAIN * self.out(x)"))
    lab.run("--model", "models/mine.py:Mine", "--model", "unigram")
    before = lab.rows()["Mine"]["test_perplexity"]
    lab.edit("models/layers.py", "GAIN = 1", "GAIN = 1  # unity")
    assert "0 to run" in lab.run("--model", "models/mine.py:Mine")
    lab.edit("models/layers.py", "GAIN = 1", "GAIN = 2")
    assert "stale" in lab.cli("compare", "Mine", "unigram", status=2)
    assert "1 to run" in lab.run("--model", "models/mine.py:Mine", "--model", "unigram")
    assert lab.rows()["Mine"]["test_perplexity"] != before


def test_a_subclass_has_its_own_state_settings_and_optimizer(lab):
    lab.write("gru.py", SUBCLASS)
    lab.run("--model", "gru.py:Gru", "--model", "unigram", "--set", "Gru.layers=2", "--set", "Gru.window=8")
    record = next(record for record in lab.records() if record.model == "Gru")
    assert record.settings["layers"] == 2 and record.protocol["window"] is None and not record.adaptive
    assert record.test.loss < math.log(lab.rows()["unigram"]["test_perplexity"])
    assert load_file(*lab.folder.glob("runs/checkpoints/gru*/weights.safetensors"))["steps"] > 1
    assert lab.cli("score", "Gru", "w1 w2")


def test_keywords_of_the_constructor_are_settings(lab):
    lab.write("mine.py", mine().replace("width=16", "width=16, dropout=0, window=8"))
    lab.run("--model", "mine.py:Mine", "--set", "Mine.width=4", "--set", "Mine.dropout=0.5")
    (record,) = lab.records()
    assert record.parameters == 9 * record.data.vocab_size and record.protocol["window"] == 8
    assert "Did you mean 'width'" in lab.run("--model", "mine.py:Mine", "--set", "Mine.widht=4", status=2)


def test_an_entry_point_is_a_model_by_name(lab):
    lab.write("site/their_package/__init__.py")
    lab.write("site/their_package/layers.py", "GAIN = 1")
    lab.write("site/their_package/net.py", mine("from their_package.layers import GAIN"))
    lab.write("site/theirs-1.dist-info/METADATA", "Name: theirs\nVersion: 1")
    lab.write("site/theirs-1.dist-info/entry_points.txt", "[pplboard.models]\ntheirs = their_package.net:Mine")
    sys.path.append(str(lab.folder / "site"))
    entry_points.cache_clear()
    try:
        assert "theirs" in lab.cli("list")
        lab.run("--model", "theirs")
        assert lab.rows()["theirs"]["status"] == "ok"
        lab.edit("site/their_package/layers.py", "1", "2")
        assert "1 to run" in lab.run("--model", "theirs")
    finally:
        entry_points.cache_clear()


def test_a_leak_is_refused_a_rank_and_an_adaptive_model_is_ranked_apart(lab):
    gated = mine(step="x = x + self.gate * x.roll(-1, 1)").replace(
        "super().__init__()", "super().__init__(); self.gate = nn.Parameter(nn.Linear(1, 1).bias.detach() * 0)"
    )
    lab.write("leaky.py", gated.replace("Mine", "Leaky"))
    lab.write(
        "learner.py",
        mine(step="self.seen = getattr(self, 'seen', 0) * 0.5 + x[:, -1].mean().detach(); x = x + old").replace(
            "x = self.embed(tokens)", "x, old = self.embed(tokens), getattr(self, 'seen', 0)"
        ),
    )
    lab.run("--model", "leaky.py:Leaky", "--model", "learner.py:Mine", "--model", "unigram", status=1)
    rows = lab.rows()
    assert (rows["Leaky"]["status"], rows["Leaky"]["rank"], rows["Leaky"]["test_perplexity"]) == ("refused", None, None)
    assert "position 0" in rows["Leaky"]["cause"]
    assert rows["Mine"]["adaptive"] and rows["Mine"]["rank"] == rows["unigram"]["rank"] == 1
    assert "adaptive" in lab.cli("compare", "Mine", "unigram", status=2)
    assert "Leaky is refused. The model sees the future" in lab.on_corpus("check", "leaky.py:Leaky", status=1)
    assert "labelled adaptive" in lab.on_corpus("check", "learner.py:Mine")


@pytest.mark.parametrize(
    ("code", "status", "line", "reason"),
    [
        (mine(result="self.out(x).mT"), 1, RETURN_LINE, "must return float logits [batch, time, vocab]"),
        (mine(result="dict(scores=self.out(x))"), 1, RETURN_LINE, "returned a dict with no logits"),
        (mine(step="x = x.view(7)"), 1, STEP_LINE, "RuntimeError"),
        (mine(step="x = x.log()"), 1, STEP_LINE, "result is not finite"),
        (mine(step="x = x.log() if self.training else x"), 1, STEP_LINE, "result is not finite"),
        (mine(step="x = x + (x * 0).sqrt()"), 1, STEP_LINE, "gradient is not finite"),
        (mine(step="assert tokens.shape[1] <= 32"), 1, STEP_LINE, "--set Mine.window=32"),
        (mine("import no_such_library"), 2, 2, "No module named 'no_such_library'"),
        (mine("raise SystemExit(2)"), 2, 2, "if __name__ == '__main__'"),
        (mine(step="x = = 1"), 2, STEP_LINE, "SyntaxError"),
        (mine().replace("vocab_size, width), nn", "vocab_size, -1), nn"), 1, 7, "negative dimension"),
    ],
)
def test_a_fault_is_traced_to_the_users_line(lab, code, status, line, reason):
    lab.write("models/mine.py", code)
    for command in (["run", "--wandb", "off", "--model"], ["check"]):
        output = lab.on_corpus(*command, "models/mine.py:Mine", status=status)
        assert f"models/mine.py:{line} `" in output and reason in output


def test_a_fault_in_a_neighbour_is_traced_there(lab):
    lab.write("models/layers.py", "\nSIZE = 1\ndef (")
    lab.write("models/mine.py", mine("from . import layers"))
    assert "models/layers.py:2 `def (`: SyntaxError" in lab.run("--model", "models/mine.py:Mine", status=2)


@pytest.mark.parametrize(
    ("code", "model", "status", "reason"),
    [
        (mine(), "mine.py", 2, "mine.py:MyModel"),
        (mine(), "mien.py:Mine", 2, "There is no file"),
        (mine(), "mine.py:mine", 2, "Did you mean 'Mine'?"),
        ("class Mine: ...", "mine.py:Mine", 2, "subclass of torch.nn.Module"),
        ("def Mine(vocab_size): ...", "mine.py:Mine", 1, "must return a torch.nn.Module"),
        (mine(), "layer:lstm", 2, "layer:FILE.py:Class"),
        (mine(), "no_such_package.net:Mine", 2, "There is no module no_such_package.net"),
        (SUBCLASS, "layer:mine.py:Gru", 2, "Leave out `layer:`"),
        (mine().replace("width=16", "kind, width=16"), "mine.py:Mine", 2, "vocab_size=vocab_size, kind=..."),
        (mine().replace("width=16", "width=16, epochs=50"), "mine.py:Mine", 2, "overrun the budget"),
        (SUBCLASS.replace(", **settings", ""), "mine.py:Gru", 2, "(vocab_size, **settings)"),
        (SUBCLASS.replace("x, (last.transpose(0, 1),)", "x"), "mine.py:Gru", 1, "`return x`: body must"),
        (SUBCLASS.replace("def body", "def layers"), "mine.py:Gru", 1, "a method body"),
        (SUBCLASS.replace("recurrent = True", ""), "mine.py:Gru", 1, "recurrent = True"),
    ],
)
def test_a_model_of_the_wrong_form_is_told_the_right_one(lab, code, model, status, reason):
    lab.write("mine.py", code)
    assert reason in lab.on_corpus("check", model, status=status)


def test_check_reports_size_and_cost_and_stores_nothing(lab):
    lab.write("mine.py", mine())
    assert "Resize it" not in lab.on_corpus("check", "mine.py:Mine")
    output = lab.on_corpus("check", "mine.py:Mine", "--set", "Mine.width=16")
    assert all(words in output for words in ("passes the probes", "Resize it", "to train", "GB of memory"))
    assert "Resize it" not in lab.on_corpus("check", "lstm")
    assert "passes the probes" in lab.on_corpus("check", "kneser-ney")
    assert not (lab.folder / "runs").exists()
