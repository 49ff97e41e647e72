import json
import zipfile
from types import SimpleNamespace

import pytest

from tests.benchmark.lab import lab_in

RUN = ["run", "--model", "unigram", "--budget", "smoke", "--devices", "cpu", "--wandb", "off"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Two corpora of one file name, with different words."""
    with lab_in(tmp_path_factory.mktemp("own")) as lab:
        for word in "ab":
            rows = [f"{n},2020-01-{n:02},2019-01-{n:02},{word} {word} {word} x{n}\n" for n in range(1, 31)]
            lab.write(f"{word}/news.csv", "id,crawl_date,appeared,body\n" + "".join(rows))
        yield lab, lab.cli(*RUN, "--dataset", "a/news.csv", "--dataset", "b/news.csv")


def test_run_shows_what_was_read_before_it_trains(trained):
    before = trained[1].split("[1/2]")[0]
    for shown in "Files: news.csv", "utf-8", "text is 'body', date is 'crawl_date'", "dates in 'appeared'":
        assert shown in before
    assert "test 3 15 20.00% 2020-01-28 to 2020-01-30" in " ".join(before.split())


@pytest.mark.parametrize(("dataset", "unknown"), [("a/news.csv", 0), ("./b/../b/news.csv", 1), ("news", 0)])
def test_score_takes_the_path_that_run_took(trained, dataset, unknown):
    [score] = json.loads(trained[0].cli("score", "unigram", "a", "--dataset", dataset, "--json"))
    assert score["unknown"] == unknown


def test_score_reads_the_forms_of_a_corpus(trained):
    lab = trained[0]
    lab.write("rows.jsonl", '{"text": "a b", "date": "never"}\n{"text": "a"}\n')
    lab.write("rows.csv", "n;Satz\n1;a b\n2;a\n")
    with zipfile.ZipFile("lines.zip", "w") as archive:
        archive.writestr("lines.txt", "a b\n\na\n")
    for file in ["rows.jsonl"], ["rows.csv", "--text-column", "satz"], ["lines.zip"]:
        scores = json.loads(lab.cli("score", "unigram", "--dataset", "news", "--json", "--file", *file))
        assert [score["text"] for score in scores] == ["a b", "a"]


@pytest.mark.parametrize("file", ["russian.txt", "russian.csv", "-"])
def test_score_refuses_text_in_an_encoding_that_was_not_named(trained, file, monkeypatch):
    lab, content = trained[0], "text\nПривет большой мир\n".encode("cp1251")
    (lab.folder / file).write_bytes(content)
    monkeypatch.setattr("sys.stdin", SimpleNamespace(buffer=SimpleNamespace(read=lambda: content)))
    command = ["score", "unigram", "--dataset", "news", "--file", file]
    assert "name its --encoding" in lab.cli(*command, status=2)
    assert "Привет большой мир" in lab.cli(*command, "--encoding", "cp1251")
