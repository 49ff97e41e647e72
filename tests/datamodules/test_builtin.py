import gzip
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import benchmark
from benchmark.datamodules.errors import DataError, DatasetUnavailable
from benchmark.datamodules.prepare import prepare
from benchmark.datamodules.request import DataRequest


def sides(prepared):
    return prepared.train, prepared.valid, prepared.test


def statuses(prepared):
    return [prepared.audit[name]["status"] for name in ("time", "articles", "duplicates")]


@pytest.mark.parametrize(
    ("name", "vocabulary", "documents", "tokens", "expected"),
    [
        ("ptb", 10_000, [2002, 156, 155], [929_589, 73_760, 82_430], ["violated", "verified", "violated"]),
        ("wikitext-2", 33_278, [600, 60, 60], [2_088_628, 217_646, 245_569], ["not checkable", "verified", "verified"]),
        ("billion-word-small", 63_922, [294_407, 6206, 6075], [7_771_481, 165_560, 159_658], ["violated"] * 3),
    ],
)
def test_standard_splits_have_the_published_counts(corpora, name, vocabulary, documents, tokens, expected):
    prepared = prepare(DataRequest(name, "standard", data_dir=str(corpora)))
    assert (prepared.name, prepared.vocab_size, statuses(prepared)) == (name, vocabulary, expected)
    assert [len(side.offsets) - 1 for side in sides(prepared)] == documents
    assert [len(side.tokens) for side in sides(prepared)] == tokens
    assert [side["tokens"] for side in prepared.audit["splits"].values()] == tokens
    assert [side.words for side in sides(prepared)] == tokens
    assert (np.diff(prepared.unigram_counts[1:]) <= 0).all()


def test_wikitext_keeps_every_byte_and_counts_literal_unknowns(corpora):
    test = prepare(DataRequest("wikitext-2", "standard", data_dir=str(corpora))).test
    source = (corpora / "wikitext-2" / "wiki.test.tokens").read_bytes()
    assert "".join(line + "\n" for line in test.lines()).encode() == source
    assert test.bytes == len(source)
    assert test.unknown_rate == pytest.approx(0.062, abs=0.0005)


def test_strict_ptb_runs_forwards_in_time(corpora):
    prepared = prepare(DataRequest("ptb", data_dir=str(corpora)))
    assert (prepared.split, prepared.vocab_size) == ("strict", 9952)
    assert statuses(prepared) == ["inferred", "verified", "verified"]
    assert [len(side.offsets) - 1 for side in sides(prepared)] == [1937, 138 - 4, 188 - 4]
    dropped = {group["reason"]: group for group in prepared.audit["dropped"]}
    assert dropped["its date interval crosses a cut"]["documents"] == 49
    copies = dropped["a near copy of text on an earlier side"]["words"]
    assert sum(len(side.tokens) for side in sides(prepared)) + copies == 922_366 + 63_816 + 83_810


def test_strict_wikitext_is_in_the_order_of_its_pages(corpora):
    prepared = prepare(DataRequest("wikitext-2", data_dir=str(corpora)))
    assert statuses(prepared) == ["inferred", "verified", "verified"]
    assert [len(side.offsets) - 1 for side in sides(prepared)] == [595, 28, 24]
    assert [group["documents"] for group in prepared.audit["dropped"]] == [68, 5]


def test_strict_billion_word_is_tested_on_later_articles_a_sentence_at_a_time(corpora):
    prepared = prepare(DataRequest("billion-word-small", data_dir=str(corpora)))
    assert (prepared.name, prepared.split, prepared.vocab_size) == ("billion-word-small", "strict", 63_922)
    assert statuses(prepared) == ["inferred", "inferred", "verified"]
    assert [len(side.articles) - 1 for side in sides(prepared)] == [294_407, 227, 275]
    assert [len(side.tokens) for side in sides(prepared)] == [7_771_481, 135_474, 129_856]
    test = prepared.test
    assert np.array_equal(test.offsets[1:] - 1, np.flatnonzero(test.tokens == 0))
    assert len(test.earliest) == len(test.offsets) - 1


def test_sotu_needs_no_files_and_its_digest_is_fixed():
    prepared = prepare(DataRequest("sotu"))
    assert statuses(prepared) == ["verified"] * 3
    assert [len(side.offsets) - 1 for side in sides(prepared)] == [57, 4, 4]
    assert prepared.digest.startswith("659c3a1f")  # stored results are keyed by it
    with pytest.raises(DataError, match="no published split"):
        prepare(DataRequest("sotu", "standard"))


def test_a_slice_is_small_and_keeps_the_audit_of_the_whole():
    whole, part = prepare(DataRequest("sotu")), prepare(DataRequest("sotu", limits=(8000, 2000)))
    assert part.audit == whole.audit
    assert part.digest != whole.digest and part.text_digest != whole.text_digest
    assert part.vocab_size < whole.vocab_size / 5
    for side, limit in zip(sides(part), (8000, 2000, 2000), strict=True):
        assert 0.8 * limit < len(side.tokens) <= limit
        assert len(side.offsets) > 3 and not side.tokens[side.offsets[1:] - 1].any()
    assert prepare(DataRequest("sotu", tokenizer="char", limits=(8000, 2000))).text_digest == part.text_digest


def test_gzip_line_ends_and_path_leave_the_digest_alone(corpora, tmp_path, monkeypatch):
    (tmp_path / "ptb").mkdir()
    for path in corpora.glob("ptb/*.txt"):
        saved = path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n"
        (tmp_path / "ptb" / f"{path.name}.gz").write_bytes(gzip.compress(saved, 1))
    monkeypatch.setenv("PPLBOARD_DATA", str(tmp_path))
    copy, original = prepare(DataRequest("ptb")), prepare(DataRequest("ptb", data_dir=str(corpora)))
    assert (copy.name, copy.digest, copy.text_digest) == ("ptb", original.digest, original.text_digest)
    assert len(list((tmp_path / "ptb").iterdir())) == 3


def test_altered_files_never_go_by_the_published_name(corpora, tmp_path):
    shutil.copytree(corpora / "ptb", tmp_path / "ptb", copy_function=shutil.copyfile)
    path = tmp_path / "ptb" / "ptb.test.txt"
    path.write_text(path.read_text().replace("monday", "sunday", 1))
    prepared = prepare(DataRequest("ptb", data_dir=str(tmp_path)))
    assert prepared.name == "ptb-unofficial" and "ptb.test.txt" in prepared.notes[0]
    path.write_text("too short\n")
    with pytest.raises(DataError, match="has 1 lines, and the published file has 3,761"):
        prepare(DataRequest("ptb", data_dir=str(tmp_path)))


@pytest.mark.parametrize("name", ["ptb", "wikitext-103-raw", "billion-word"])
def test_a_missing_dataset_says_how_to_supply_it(name):
    with pytest.raises(DatasetUnavailable, match=rf"in DIR/{name}/ and pass --data-dir"):
        prepare(DataRequest(name))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dataset": "wikitext2"}, "Did you mean 'wikitext-2'"),
        ({"dataset": "lm1b"}, "Did you mean 'billion-word'"),
        ({"dataset": "ptb", "data_dir": "/no/such/folder"}, "does not exist"),
        ({"dataset": "ptb", "split": "random"}, "strict or standard"),
        ({"dataset": "ptb", "split": "year-files"}, "Only Billion Word"),
        ({"dataset": "ptb", "tokenizer": "words"}, "word, char"),
        ({"dataset": "ptb", "tokenizer": "bpe", "vocab_size": 100}, "at least 300"),
        ({"dataset": "hf:nameless"}, "hf:owner/name"),
    ],
)
def test_bad_requests_name_the_remedy(options, message):
    with pytest.raises(DataError, match=message):
        prepare(DataRequest(**options))


def test_opening_a_prepared_dataset_imports_nothing_heavy():
    prepare(DataRequest("sotu"))
    script = """
import sys
from benchmark.datamodules.corpora import DATASETS
from benchmark.datamodules.request import DataRequest
assert "numpy" not in sys.modules
from benchmark.datamodules.prepare import prepare
prepare(DataRequest("sotu"))
print(*{"torch", "pyarrow", "pandas", "tokenizers", "datasets", "requests", "sotu"} & set(sys.modules))
"""
    root = Path(benchmark.__file__).parent.parent
    assert subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True).strip() == ""
