"""Results of the splits that version 0.1 called strict. Never remake the sample."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from benchmark.board.writer import write_board
from benchmark.errors import BoardError
from benchmark.nightly.stored_cells import plan_stored_cells
from benchmark.planning.staleness import stale_keys
from benchmark.records.record import Record
from benchmark.records.store import Store
from benchmark.stats.lookup import compare_rows, find_row
from tests.benchmark.lab import lab_in

SAMPLE = next((Path(__file__).parent / "stored" / "old-splits" / "results").iterdir())


@pytest.mark.parametrize(
    ("dataset", "evidence", "split"),
    [
        ("wikitext-2", "A proxy, the latest year that an article names", "latest-year"),
        ("wikitext-103-raw-unofficial-vocab500", "A proxy, the latest year that an article names", "latest-year"),
        ("wikitext-2", "By the documents' dates, train ends on", "article-dates"),
        ("billion-word", "Each sentence is dated by the first WMT11 year file that holds it", "year-files"),
        ("sotu", "By the documents' dates, train ends on", "strict"),
    ],
)
def test_an_old_split_gets_its_own_name_and_keeps_its_file(dataset, evidence, split):
    value = json.loads(SAMPLE.read_text()) | {"dataset": dataset}
    value["data"]["audit"]["time"]["evidence"] = evidence
    record = Record.from_json(value)
    assert record.split == split and f"{dataset}_strict_word" in record.slot
    assert Record.from_json(record.to_json()) == record
    assert Record.from_json(value | {"split_id": "strict-2"}).split == "strict"


def test_a_new_result_stands_beside_the_old_one(corpora, tmp_path):
    (tmp_path / "results").mkdir()
    old = Path(shutil.copy(SAMPLE, tmp_path / "results"))
    run = ["run", "--model", "unigram", "--dataset", "wikitext-2", "--data-dir", str(corpora), "--devices", "cpu"]
    with lab_in(tmp_path) as lab:
        lab.cli(*run, "--wandb", "off", "--out", tmp_path)
    assert old.read_bytes() == SAMPLE.read_bytes()
    rows = json.loads((tmp_path / "leaderboard.json").read_text())["rows"]
    assert {row["split"]: row["test_tokens"] for row in rows} == {"latest-year": 241_677, "strict": 45_406}
    assert [row["rank"] for row in rows] == [1, 1]
    assert "so it is no split in time" in (tmp_path / "leaderboard.md").read_text()
    assert find_row(Store(tmp_path).load(), "unigram", split="latest-year")[0].test.tokens == 241_677


def old_and_new(model):
    old = replace(Record.from_json(json.loads(SAMPLE.read_text())), model=model)
    data = replace(old.data, digest="new", text_digest="new")
    return old, replace(old, split="strict", split_id="strict-2", data=data)


def test_rows_of_an_old_split_are_found_by_its_name():
    (old_a, new_a), (old_b, new_b) = old_and_new("a"), old_and_new("b")
    assert find_row([old_a], "a") == find_row([old_a, new_a], "a", split="latest-year") == [old_a]
    assert find_row([old_a, new_a], "a", split="strict") == [new_a]
    found = compare_rows([old_a, new_a, old_b, new_b], "a", "b")
    assert [pair.to_json()["split"] for pair in found] == ["latest-year", "strict"]
    with pytest.raises(BoardError, match=r"Choose one with --split \(latest-year or strict\)"):
        find_row([old_a, new_a], "a")


def test_a_row_that_fell_back_still_says_why(tmp_path):
    old, new = old_and_new("a")
    fell_back = replace(old, split="standard", split_id="", data=replace(old.data, fallback_reason="No files."))
    assert find_row([fell_back, new], "a", split="standard") == [fell_back]
    assert "No strict split could be made: No files." in write_board(tmp_path, [fell_back], pictures=False).summary


def test_the_nightly_leaves_a_split_that_it_cannot_make_again(tmp_path, capsys):
    old, new = old_and_new("unigram")
    by_table = replace(new, data=replace(new.data, audit={"time": {"status": "verified"}}))
    assert plan_stored_cells([old, by_table], Store(tmp_path), None, has_gpu=False).cells == []
    assert not capsys.readouterr().out  # it did not even look for the dataset
    assert not stale_keys([old])
