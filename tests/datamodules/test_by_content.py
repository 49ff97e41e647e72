"""A file is judged by what it holds."""

import json

import numpy as np
import pytest

from benchmark.datamodules.corpora import local
from benchmark.datamodules.errors import DataError
from benchmark.datamodules.prepare import prepare
from benchmark.datamodules.request import DataRequest
from benchmark.errors import UsageError


def read(path):
    return prepare(DataRequest(str(path)))


def documents(data):
    return [len(side.offsets) - 1 for side in (data.train, data.valid, data.test)]


def test_json_lines_without_a_suffix_are_rows(rows, jsonl, tmp_path):
    for number in range(3):
        jsonl(rows[number::3], f"text/AA/wiki_0{number}")
    assert read(tmp_path / "text").digest == read(jsonl(rows)).digest


@pytest.mark.parametrize("wrapper", [{"message": "success"}, {"status": "ok", "links": [{"next": 2}]}])
def test_a_wrappers_list_is_the_corpus(rows, jsonl, wrapper):
    pages = [wrapper | {"articles": rows[:10]}, wrapper | {"articles": rows[10:]}]
    clean = read(jsonl(rows)).digest
    assert read(jsonl([wrapper | {"articles": rows}], "reply.json")).digest == read(jsonl(pages, "pages.jsonl")).digest
    assert read(jsonl(pages, "pages.jsonl")).digest == clean


def test_a_rows_own_list_is_no_wrapper(rows, jsonl):
    commented = [row | {"comments": [{"text": "first"}], "tags": [{"name": "a"}]} for row in rows]
    assert read(jsonl(commented, "commented.jsonl")).digest == read(jsonl(rows)).digest
    renamed = [{"prose": row["text"], "tags": [{"name": "a"}]} for row in rows]
    with pytest.raises(DataError, match="no text column among 'prose', 'tags'"):
        read(jsonl(renamed, "renamed.jsonl"))


@pytest.mark.parametrize("form", ["saved", "corpus.{}", "corpus.jsonl.{}", "one.json"])
def test_sides_are_found(rows, jsonl, tmp_path, form):
    sides = {"train": rows[:20], "validation": rows[20:25], "test": rows[25:]}
    if form == "saved":
        import datasets

        datasets.DatasetDict({name: datasets.Dataset.from_list(each) for name, each in sides.items()}).save_to_disk(
            tmp_path / "c"
        )
        datasets.load_from_disk(tmp_path / "c").map(lambda row: {"text": "mapped"})  # which leaves a cache there
    elif form == "one.json":
        jsonl([sides], "c/one.json")
    else:
        for name, each in sides.items():
            jsonl(each, f"c/{form.format(name)}")
    assert documents(read(tmp_path / "c")) == [20, 5, 5]


@pytest.mark.parametrize("separator", ["\n<|endoftext|>\n", "<|endoftext|>"])
@pytest.mark.parametrize("files", [1, 3])
def test_a_marker_divides_documents_and_is_no_word(prose, tmp_path, separator, files):
    stories = [f"{prose(n)}\n\n{prose(-n - 100)}" for n in range(60)]
    for number in range(files):
        (tmp_path / f"stories{number}.txt").write_text(separator.join(stories[number::files]))
    data = read(tmp_path)
    assert sum(documents(data)) == 60 and "endoftext" not in " ".join(data.tokenizer.pieces)


def test_a_marker_around_a_whole_article_leaves_it_its_id(prose, tmp_path):
    for number in range(30):
        (tmp_path / f"{number}.txt").write_text(f"<|startoftext|> {prose(number)}\n<|endoftext|>\n")
    data = read(tmp_path)
    assert data.audit["articles"]["status"] == "verified" and set(data.test.lines()) <= set(map(prose, range(30)))


def test_a_late_marker_outranks_blank_lines(prose, tmp_path):
    blocks = "\n\n".join(map(prose, range(30)))
    (tmp_path / "a.txt").write_text("<|endoftext|>".join([blocks, prose(30), prose(31)]))
    assert documents(prepare(DataRequest(str(tmp_path), allow="shares"))) == [1, 1, 1]


def test_an_article_over_the_limit_is_named(prose, tmp_path, monkeypatch):
    monkeypatch.setattr(local, "MAX_DOCUMENT_BYTES", 1000)
    for name, lines in {"short": 1, "long": 20}.items():
        (tmp_path / f"{name}.txt").write_text("\n".join(map(prose, range(lines))))
    with pytest.raises(DataError, match=r"long\.txt has a document of over.*divide it into articles"):
        read(tmp_path)


@pytest.mark.parametrize("form", ["uint16", "uint32", "npy", "digits", "rows"])
@pytest.mark.parametrize("vocabulary", [65, 50_000])
def test_token_ids_are_no_text(tmp_path, form, vocabulary):
    ids, path = np.random.default_rng(0).zipf(1.2, (100, 50)) % vocabulary, tmp_path / "train.npy"
    if form == "digits":
        np.savetxt(path, ids, "%d")
    elif form == "rows":
        path.write_text("".join(json.dumps({"text": row}) + "\n" for row in ids.tolist()))
    elif form == "npy":
        np.save(path, ids)
    else:
        ids.astype(form).tofile(path)
    with pytest.raises((DataError, UsageError), match="token ids"):
        read(path)
