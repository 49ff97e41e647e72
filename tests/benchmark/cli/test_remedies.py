"""A message's advice is followed, and must work. The `--allow` of each check of a corpus is in test_plausibility.py."""

import json
import re
import shlex

import pytest

from benchmark.cli import main
from tests.benchmark.lab import lab_in

DAYS = [f"2020-01-{day:02}" for day in range(1, 29)]
TEXTS = [" ".join(f"w{(number * at) % 97}" for at in range(1, 80)) for number in range(1, 29)]
MODELS = """
import torch
from torch import nn

class Fixed(nn.Module):
    def __init__(self, vocab_size, width=16):
        super().__init__()
        self.tokens, self.out = nn.Embedding(vocab_size, width), nn.Linear(width, vocab_size)
        self.places = nn.Parameter(torch.zeros(32, width))

    def forward(self, tokens):
        return self.out(self.tokens(tokens) + self.places[: tokens.shape[1]])

class Mean(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.out = nn.Linear(width, width)

    def forward(self, x):
        return self.out(x.cumsum(1))
"""


@pytest.fixture
def lab(tmp_path):
    with lab_in(tmp_path) as lab:
        lab.write("mine.py", MODELS)
        yield lab


def rows(*names, **columns):
    table = [{"text": text} | {name: values[at] for name, values in columns.items()} for at, text in enumerate(TEXTS)]
    return dict.fromkeys(names or ["a.jsonl"], "".join(json.dumps(row) + "\n" for row in table).encode())


def dated_files(*names):
    return {name: text.encode() for name, text in zip(names, TEXTS, strict=True)}


CORPORA = [
    (rows(date=[*DAYS[1:], None]), "--date-column none"),
    (rows(date=DAYS[:1] * 28), "--date-column none"),
    (rows(date=range(43831, 43859)), "--date-format excel"),
    (rows(id=[*range(27), None]), "--id-column none"),
    (rows(split=["train"] * 20 + ["valid"] * 4 + ["test"] * 3 + ["other"]), "--split-column none"),
    (dated_files(*(f"{day}.txt" for day in DAYS[1:]), "undated.txt"), "--date-column none"),
    (dated_files(*(f"{day}.txt" for day in DAYS[1:]), "2020-02-31.txt"), "--date-column none"),
    (rows("valid.jsonl", "test.jsonl"), "--cuts 80/10/10"),
    (rows(split=["train"] * 20 + ["valid"] * 4 + ["test"] * 4, date=DAYS[::-1]), "--split standard"),
    (rows(split=["train"] * 20 + ["valid"] * 4 + ["test"] * 4, date=DAYS[::-1]), "--cuts 80/10/10"),
    (rows(split=["train"] * 20 + ["valid"] * 4 + ["test"] * 4, id=[*range(24), *range(4)]), "--id-column none"),
]


@pytest.mark.parametrize(("files", "remedy"), CORPORA, ids=[remedy for _, remedy in CORPORA])
def test_a_flag_that_a_corpus_is_said_to_need(lab, files, remedy, capsys):
    (lab.folder / "mine").mkdir()
    for name, content in files.items():
        (lab.folder / "mine" / name).write_bytes(content)
    assert main(["prepare", "mine"]) and remedy in " ".join(capsys.readouterr().err.split())
    lab.cli("prepare", "mine", *remedy.split())


@pytest.mark.parametrize(
    ("typed", "advice", "kept"),
    [
        ("--model unigram --set katz.order=2", r"Add (--model katz)", "--model unigram --set katz.order=2"),
        ("--model kneser-ney --set order=3", r"For example: (--set \S+)", "--model kneser-ney"),
        ("--model unigram --mix katz", r"For example: (\S+)", "--mix"),
        ("--model lstm[layers=1,2]", r"as in (\S+)\. ", "--model"),
        ("--model lsmt", r"Did you mean '?(\w+)", "--model"),
        ("--model mine.py:Mean", r"Name it as (layer:)", "--model"),
    ],
)
def test_a_correction_of_the_command_line(lab, typed, advice, kept):
    given = re.search(advice, lab.run(*typed.split(), status=2))[1]
    lab.run(*kept.split(), *shlex.split(given.replace("layer:", "layer:mine.py:Mean")))
    assert {record.status for record in lab.records()} == {"ok"}


DRY = "--dataset corpus --split standard --budget smoke --dry-run"
TEXT = "run --model unigram --dry-run --budget smoke --dataset"


@pytest.mark.parametrize(
    ("command", "mistake", "advice", "mended"),
    [
        (f"study lstm --against rnn --screen {DRY}", "--ladder", "Leave out --screen or --ladder", ""),
        (f"study lstm {DRY}", "--against lstm", "Name another with --against", "--against rnn"),
        (f"study --against rnn {DRY}", "lstm+cache", "without +cache", "lstm"),
        (f"run --model lstm {DRY}", "--article-dates mine.py", "Leave it out", ""),
        (f"run --model lstm {DRY}", "--set lstm.layers=1 --set rnn.layers=1", "Add --model rnn", "--model rnn"),
        (f"run {DRY}", "--model lstm+cache+dynamic", "its own --model", "--model lstm+cache --model lstm+dynamic"),
        (f"run {DRY}", "--model mine.py", "as in mine.py:MyModel", "--model mine.py:Fixed[window=32]"),
        (f"run {DRY}", "", "Say what to run: --all", "--all"),
        (f"check {DRY}", "lstm --set lstm.layers=1,2", "one value in each --set", "lstm --set lstm.layers=1"),
        (f"{TEXT} sotu", "--split standard", "leave out --split standard", ""),
        (f"{TEXT} sotu", "--split year-files", "leave it out for sotu", ""),
        (f"{TEXT} corpus", "--allow everything", "choose from", "--allow dates,shares"),
        (f"{TEXT} corpus", "--encoding klingon", "such as cp1251", "--encoding cp1251"),
        (f"{TEXT} corpus", "--cuts 80/10", "(80/10/10)", "--cuts 80/10/10"),
        (f"{TEXT} corpus", "--cuts 2020-01-01,2020-07-01", "give shares", "--cuts 80/10/10"),
        (f"{TEXT} corpus", "--text-column body", "--text-column", "--text-column text"),
    ],
)
def test_a_flag_that_is_to_be_changed_or_left_out(lab, command, mistake, advice, mended, estimated_flops):
    assert advice in " ".join(lab.cli(*command.split(), *mistake.split(), status=2).split())
    assert "Nothing was trained" in lab.cli(*command.split(), *mended.split())


def test_the_encoding_that_a_file_is_said_to_need(lab):
    text = "\n\n".join(line.replace("w", "слово") for line in TEXTS)
    (lab.folder / "russian.txt").write_bytes(text.encode("cp1251"))
    assert "--encoding, such as cp1251" in " ".join(lab.cli("prepare", "russian.txt", status=2).split())
    lab.cli("prepare", "russian.txt", "--encoding", "cp1251")


def test_commands_that_need_results_say_how_to_get_them(lab):
    assert "Use `run` first" in lab.cli("leaderboard", status=2)
    lab.run("--model", "unigram")
    assert "Add that" in lab.cli("leaderboard", "--model", "unigram", status=2)
    assert "tabular" in lab.cli("leaderboard", "--model", "unigram", "--latex")
    assert "Give sentences" in lab.cli("score", "unigram", status=2)
    assert "w1 w2" in lab.cli("score", "unigram", "w1 w2")


def test_the_window_that_a_module_is_said_to_take(lab):
    remedy = re.search(r"--set Fixed\.window=\d+", lab.on_corpus("check", "mine.py:Fixed", status=1))[0]
    assert "passes the probes" in lab.on_corpus("check", "mine.py:Fixed", *remedy.split())


def test_positions_for_a_mixer_that_cannot_tell_the_order(lab):
    assert "set positions=learned" in lab.on_corpus("check", "layer:mine.py:Mean")
    assert "warning" not in lab.on_corpus("check", "layer:mine.py:Mean[positions=learned]")
