"""A board stays true while the user's files are edited, restored, duplicated, moved and damaged."""

import dataclasses
import json
import os
import shlex
import shutil
from importlib import metadata
from pathlib import Path

import pytest

import benchmark
from benchmark.api.run import RunOptions
from benchmark.board import comparison, writer
from benchmark.cli import parse
from benchmark.cli.options import parsed
from benchmark.common.files import digest
from benchmark.planning.plan import make_plan
from benchmark.records.store import Store
from benchmark.scheduling import refresh
from tests.benchmark.lab import lab_in

MINE = """
import psutil
from torch import nn

class Mine(nn.Module):
    def __init__(self, vocab_size, width=4):
        super().__init__()
        self.embed, self.out = nn.Embedding(vocab_size, width), nn.Linear(width, vocab_size)

    def forward(self, tokens):
        return 1 * self.out(self.embed(tokens))
"""
FLAGS = ["--split", "standard", "--budget", "smoke", "--wandb", "off"]


@pytest.fixture
def lab(tmp_path):
    (tmp_path / "project").mkdir()
    with lab_in(tmp_path / "project") as made:
        yield made


def grid_of(args):
    return parsed(args, RunOptions).make_grid(everything=False)


def standing(lab):
    lab.cli("leaderboard")
    rows = json.loads(Path("runs/leaderboard.json").read_text())["rows"]
    return {(row["name"], row["dataset"]): "stale" if row["stale"] else "current" for row in rows}


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    monkeypatch.setattr(refresh, "write_board", lambda *given: writer.write_board(*given[:3], pictures=False))
    monkeypatch.setattr(comparison, "plot_breakdown", lambda *_: False)


def test_every_command_agrees_on_a_corpus_that_was_edited_and_restored(lab):
    original = Path("corpus/test.jsonl").read_text()
    lab.run("--model", "unigram", "--model", "katz", "--model", "kneser-ney")
    lab.edit("corpus/test.jsonl", "w1 ", "w2 ")
    lab.run("--model", "unigram")
    lab.write("corpus/test.jsonl", original)
    assert "Run it again" in lab.cli("compare", "katz", "kneser-ney", status=2)
    assert "0 to run" in lab.run("--model", "katz")
    assert [name for (name, _), state in standing(lab).items() if state == "stale"] == ["unigram"]
    lab.cli("compare", "katz", "kneser-ney")
    assert "1 to run" in lab.run("--model", "unigram", "--model", "katz", "--model", "kneser-ney")
    assert set(standing(lab).values()) == {"current"}
    lab.edit("corpus/test.jsonl", "w1 ", "w2 ")
    lab.run("--model", "unigram")
    assert [name for (name, _), state in standing(lab).items() if state == "current"] == ["unigram"]


def test_two_corpora_of_one_name_keep_their_rows_through_an_edit_and_a_move(lab):
    shutil.copytree("corpus", "news")
    shutil.copytree("corpus", "other/news")
    lab.edit("other/news/test.jsonl", "w1 ", "w2 ")
    lab.cli("run", "--model", "unigram", "--dataset", "news", *FLAGS)
    second = ["run", "--model", "unigram", "--dataset", "other/news", *FLAGS]
    assert "is called other/news" in lab.cli(*second)
    lab.edit("other/news/test.jsonl", "w3 ", "w2 ")
    assert "1 to run" in lab.cli(*second)
    os.chdir(lab.folder.rename(lab.folder.with_name("moved")))
    assert "0 to run, 2 already done" in lab.cli(*second, "--dataset", "news")
    assert standing(lab) == {("unigram", "news"): "current", ("unigram", "other/news"): "current"}


def test_runs_that_start_together_plan_different_rows(lab):
    shutil.copytree("corpus", "news")
    shutil.copytree("corpus", "other/news")
    lab.write("mine.py", MINE)
    lab.write("other/mine.py", MINE)
    cells = []
    for folder in (".", "other"):  # both are planned before either has a result
        args = parse(["run", "--model", f"{folder}/mine.py:Mine", "--dataset", f"{folder}/news", *FLAGS])
        cells += make_plan(grid_of(args), Store(Path("runs").absolute())).cells
    assert [cell.label for cell in cells] == ["Mine on news", "other/mine.py:Mine on other/news"]


def test_two_classes_of_one_name_keep_their_rows(lab):
    lab.write("v1.py", MINE)
    lab.write("v2.py", MINE.replace("1 *", "2 *"))
    lab.run("--model", "v1.py:Mine", "--model", "v2.py:Mine", "--set", "Mine.width=6")
    before = {name: row["test_perplexity"] for name, row in lab.rows().items()}
    assert set(before) == {"Mine[width=6]", "v2.py:Mine[width=6]"} and len(set(before.values())) == 2
    assert "Mine[width=6] against v2.py:Mine[width=6]" in lab.cli("compare", "v1.py:Mine", "./v2.py:Mine")
    lab.edit("v2.py", "2 *", "3 *")
    lab.run("--model", "v2.py:Mine", "--set", "Mine.width=6", "--mix", "Mine+unigram")
    changed = {name for name, row in lab.rows().items() if row["test_perplexity"] != before.get(name)}
    assert changed == {"v2.py:Mine[width=6]", "v2.py:Mine[width=6]+unigram", "unigram"}


def test_a_class_never_takes_a_baselines_name(lab):
    lab.write("mine.py", MINE.replace("Mine", "lstm"))
    grid = grid_of(parse(["run", "--model", "mine.py:lstm", "--dataset", "corpus"]))
    assert [task.name for task in grid.tasks] == ["mine.py:lstm"]


def test_a_copy_of_the_project_goes_by_its_own_files(lab):
    lab.write("models/mine.py", MINE)
    lab.write("vectors.txt", "w1 1 2 3\nw2 3 1 2\n")
    command = ["run", "--model", "models/mine.py:Mine", "--dataset", "corpus", *FLAGS]
    lab.cli(*command)
    lab.run("--model", "lstm", "--set", "lstm.vectors=vectors.txt", "--set", "lstm.width=8")
    bits = benchmark.load("Mine").score("w1 w2").bits
    assert benchmark.load("Mine", shutil.copytree("runs", "../backup/runs")).score("w1 w2").bits == bits

    os.chdir(shutil.copytree(lab.folder, lab.folder.parent / "deeper" / "copy"))
    assert "0 to run" in lab.cli(*command)
    assert lab.records()[0].overrides["vectors"] == str(Path("vectors.txt").resolve())
    Path("models/mine.py").write_text(MINE.replace("1 *", "2 *"))
    assert standing(lab)["Mine", "project-corpus"] == "stale"
    Path("models/mine.py").write_text(MINE)
    shutil.rmtree(lab.folder)
    assert benchmark.load("models/mine.py:Mine").score("w1 w2").bits == bits


def test_a_record_with_only_an_absolute_path_opens_and_follows_its_file(lab):
    lab.write("mine.py", MINE)
    lab.run("--model", "mine.py:Mine")
    (record,) = lab.records()
    path, value = Path(f"runs/results/{record.slot}.json"), record.to_json()
    for name in ("device", "command", "pplboard_version", "confirmed", "anchor"):  # as version 0.1.0 wrote it
        del value[name]
    path.write_text(json.dumps(value | {"checksum": digest(value)}))
    Path("runs/names.json").unlink()
    assert lab.records() == [dataclasses.replace(record, command="", pplboard_version="", anchor="")]
    score = lab.cli("score", "Mine", "w1")

    os.chdir(shutil.move(lab.folder, lab.folder.parent / "elsewhere" / "project"))
    assert "give `run` its new path" in lab.cli("score", "Mine", "w1", status=2)
    assert "0 to run" in lab.cli("run", "--model", "mine.py:Mine", "--dataset", "corpus", *FLAGS)
    assert lab.cli("score", "Mine", "w1") == score


def test_a_record_says_how_it_was_made(lab):
    lab.write("my model.py", MINE)
    command = ["run", "--model", "my model.py:Mine", "--dataset", "corpus", *FLAGS]
    lab.cli(*command)
    (record,) = lab.records()
    assert shlex.split(record.command) == ["pplboard", *command]
    assert (record.pplboard_version, record.device) == (benchmark.__version__, "cpu")
    assert record.versions["psutil"] == metadata.version("psutil")


def flip_a_bit(path):
    """As a disk does: the size and time stay."""
    before, content = path.stat(), bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("row", ["katz", "katz+unigram"])
@pytest.mark.parametrize("file", ["weights-1.npy", "losses.npz", "model.json"])
def test_repeating_the_run_mends_a_damaged_checkpoint(lab, row, file):
    lab.run("--mix", "katz+unigram")
    score = lab.cli("score", row, "w1 w2")
    flip_a_bit(next(Path("runs/checkpoints").glob(f"katz_*/{file}")))
    assert "Repeat the `run`" in lab.cli("score", row, "w1 w2", status=2)
    assert "1 to run" in lab.run("--mix", "katz+unigram")
    assert lab.cli("score", row, "w1 w2") == score


def test_a_mixture_has_its_parts_damaged_losses_made_again(lab):
    lab.run("--model", "katz", "--model", "unigram")
    flip_a_bit(next(Path("runs/checkpoints").glob("katz_*/losses.npz")))
    assert "losses.npz is missing or damaged" in lab.run("--mix", "katz+unigram")
    assert lab.rows()["katz+unigram"]["status"] == "ok"
    shutil.rmtree(next(Path("runs/checkpoints").glob("unigram_*")))
    assert "in a new --out" in lab.cli("score", "katz+unigram", "w1", status=2)
