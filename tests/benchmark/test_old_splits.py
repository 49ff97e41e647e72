"""Results of the splits that version 0.1 called strict. Never remake the sample."""

import json
import shutil
from pathlib import Path

import pytest

from benchmark.board.record import Record
from benchmark.board.stats.lookup import find_row
from benchmark.board.store import Store
from benchmark.cli import main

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
    assert main([*run, "--wandb", "off", "--out", str(tmp_path)]) == 0
    assert old.read_bytes() == SAMPLE.read_bytes()
    rows = json.loads((tmp_path / "leaderboard.json").read_text())["rows"]
    assert {row["split"]: row["test_tokens"] for row in rows} == {"latest-year": 241_677, "strict": 45_406}
    assert [row["rank"] for row in rows] == [1, 1]
    assert "so it is no split in time" in (tmp_path / "leaderboard.md").read_text()
    assert find_row(Store(tmp_path).load(), "unigram", split="latest-year")[0].test.tokens == 241_677
