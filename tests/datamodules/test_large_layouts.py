"""The large datasets, on stand-ins of their layouts that are made from real text."""

import gzip
import hashlib
import io
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmark.datamodules.corpora import billion_word, newstest, wikitext
from benchmark.datamodules.corpora.billion_word import HELDOUT, TRAINING
from benchmark.datamodules.corpora.year_files import YEAR_FILES
from benchmark.datamodules.errors import DataError, DatasetUnavailable, SplitViolation
from benchmark.datamodules.prepare import prepare
from benchmark.datamodules.readers.download import Remote
from benchmark.datamodules.request import SIDES, DataRequest


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def text(lines):
    return "".join(line + "\n" for line in lines).encode()


def serve(server, name, content):
    server.files[name] = content
    return Remote(f"{server.url}/{name}", len(content), hashlib.sha256(content).hexdigest())


def test_a_formula_between_equals_signs_starts_no_article():
    lines = [" ", " = One = ", " ", " text ", " = x + y = ", " more ", " ", " = = Part = = ", " ", " text "]
    lines += [" ", " = Two = ", " ", " end "]
    found = list(wikitext.articles(lines))
    assert [title for title, _ in found] == ["One", "Two"]
    assert [line for _, article in found for line in article] == lines


@pytest.fixture
def raw_articles(corpora):
    lines = (corpora / "wikitext-2-raw" / "wiki.test.raw").read_text("utf-8").split("\n")[:-1]
    return list(wikitext.articles(lines))[:20]


@pytest.fixture
def wiki_sides(raw_articles):
    groups = raw_articles[:14], raw_articles[14:17], raw_articles[17:]
    return {side: [line for _, lines in group for line in lines] for side, group in zip(SIDES, groups, strict=True)}


def parquet(lines):
    buffer = io.BytesIO()
    pq.write_table(pa.table({"text": [line + "\n" if line.strip() else "" for line in lines]}), buffer)
    return buffer.getvalue()


def test_wikitext_is_the_same_from_text_local_parquet_and_download(wiki_sides, tmp_path, server, monkeypatch):
    name = "wikitext-103-raw"
    files = {
        "train-00000-of-00002.parquet": parquet(wiki_sides["train"][:101]),
        "train-00001-of-00002.parquet": parquet(wiki_sides["train"][101:]),
        "validation-00000-of-00001.parquet": parquet(wiki_sides["valid"]),
        "test-00000-of-00001.parquet": parquet(wiki_sides["test"]),
    }
    write(tmp_path / "parquet [1]" / name, files)
    write(tmp_path / "text" / name, {f"wiki.{side}.raw": text(lines) for side, lines in wiki_sides.items()})
    local = [prepare(DataRequest(name, "standard", "char", str(tmp_path / kind))) for kind in ("text", "parquet [1]")]
    assert {prepared.name for prepared in local} == {f"{name}-unofficial"}

    remotes = {file: serve(server, file, content) for file, content in files.items()}
    monkeypatch.setattr(wikitext, "parquet_files", lambda _, s: {f: r for f, r in remotes.items() if f.startswith(s)})
    fetched = prepare(DataRequest(name, "standard", "char"))
    assert local[0].digest == local[1].digest == fetched.digest
    assert list(fetched.test.lines()) == wiki_sides["test"]
    assert len(server.ranges) == 4


def test_a_table_of_dates_verifies_wikitext(raw_articles, wiki_sides, tmp_path):
    write(tmp_path / "wikitext-2-raw", {f"wiki.{side}.raw": text(lines) for side, lines in wiki_sides.items()})
    titles = [title.replace("( ", "(").replace(" )", ")").replace(" @-@ ", "-") for title, _ in raw_articles]
    table = tmp_path / "dates.tsv"
    table.write_bytes(text(["Title\tCreated", *(f"{t}\t{2015 - n}-05-01" for n, t in enumerate(titles[:-1]))]))
    request = DataRequest("wikitext-2-raw", data_dir=str(tmp_path), article_dates=str(table))
    prepared = prepare(request)
    assert prepared.audit["time"]["status"] == "verified"
    assert f" = {raw_articles[0][0]} = " in prepared.test.lines()
    assert [(group["reason"], group["ids"]) for group in prepared.audit["dropped"]] == [
        ("no date", [raw_articles[-1][0]])
    ]
    table.write_bytes(text(["title\tdate", "Nothing like it\t2010-01-01"]))
    with pytest.raises(DataError, match="No title in"):
        prepare(request)


@pytest.fixture
def sentences(corpora):
    shard = gzip.decompress((corpora / "billion-word" / f"{HELDOUT[5]}.gz").read_bytes())
    return [line for line in shard.decode().split("\n") if len(line) > 60][:1490]


@pytest.fixture
def shards(sentences):
    return {name: text(sentences[number::149]) for number, name in enumerate([*HELDOUT, *TRAINING])}


@pytest.fixture
def year_files(sentences):
    """Sentence n is of 2007 + n % 6, or of no year if that is 2012. The 2011 file repeats all of 2008."""
    raw = [line.replace(" ,", ",").replace(" 's", "’s").replace(" .", ".") for line in sentences]
    return {name: text(raw[year - 2007 :: 6] + raw[1::6] * (year == 2011)) for year, name in YEAR_FILES.items()}


def test_billion_word_is_dated_by_the_first_year_file(sentences, shards, year_files, tmp_path):
    write(tmp_path / "billion-word", shards | year_files)
    prepared = prepare(DataRequest("billion-word", "year-files", data_dir=str(tmp_path)))
    released = {line for number, line in enumerate(sentences) if not 2 <= number % 149 < 50}
    assert set(prepared.valid.lines()) == released & set(sentences[3::6])
    assert set(prepared.test.lines()) == released & set(sentences[4::6])
    assert prepared.audit["dropped"][0]["documents"] == len(released & set(sentences[5::6]))
    assert [prepared.audit[name]["status"] for name in ("time", "articles")] == ["inferred", "inferred"]
    assert prepared.name == "billion-word-unofficial"


@pytest.mark.parametrize("name", ["billion-word", "billion-word-small"])
@pytest.mark.parametrize("split", [None, "strict"])
def test_offline_and_without_news_the_strict_split_is_unavailable(shards, year_files, tmp_path, name, split):
    write(tmp_path / "billion-word", shards | year_files)
    with pytest.raises(DatasetUnavailable, match=r"OFFLINE.*future.tokenized.jsonl.*DIR/newstest/.*--split standard"):
        prepare(DataRequest(name, split, data_dir=str(tmp_path)))


def test_the_standard_split_needs_no_other_files(sentences, shards, tmp_path):
    write(tmp_path / "billion-word", shards)
    with pytest.raises(DatasetUnavailable, match=r"news\.2007.*--split standard"):
        prepare(DataRequest("billion-word", "year-files", data_dir=str(tmp_path)))
    prepared = prepare(DataRequest("billion-word", "standard", data_dir=str(tmp_path)))
    assert (list(prepared.test.lines()), list(prepared.valid.lines())) == (sentences[::149], sentences[1::149])


def test_one_shard_as_both_valid_and_test_is_refused(shards, tmp_path):
    write(tmp_path / "billion-word", shards | {HELDOUT[1]: shards[HELDOUT[0]]})
    with pytest.raises(SplitViolation, match="valid and test sides are the same text"):
        prepare(DataRequest("billion-word-small", "standard", data_dir=str(tmp_path)))


def archive(files, stem=""):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(stem + name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


@pytest.fixture
def downloads(shards, year_files, server, monkeypatch, prose):
    """Billion Word's two archives and two editions of news, all on the loopback server."""
    monkeypatch.setattr(billion_word, "ARCHIVE", serve(server, "shards.tar.gz", archive(shards, "stem/")))
    monkeypatch.setattr(billion_word, "YEAR_ARCHIVE", serve(server, "years.tgz", archive(year_files)))
    sgml = '<doc docid="a" origlang="en">\n<seg id="1">{}</seg>\n</doc>\n'
    files = {
        f"{year}.sgm": (year, serve(server, f"{year}.sgm", sgml.format(prose(year)).encode())) for year in (2014, 2018)
    }
    monkeypatch.setattr(newstest, "source_files", lambda editions: files)
    return server


@pytest.mark.parametrize("names", [("billion-word-small", "billion-word"), ("billion-word", "billion-word-small")])
def test_the_two_billion_words_share_one_download(downloads, fresh_cache, names):
    assert [prepare(DataRequest(name)).split for name in names] == ["strict", "strict"]
    assert len(downloads.ranges) == 3
    assert not list(fresh_cache.rglob("shards.tar.gz"))


def test_unpacking_needs_nothing_that_came_with_python_3_11_4(downloads, monkeypatch):
    monkeypatch.delattr(tarfile.TarInfo, "replace", raising=False)
    assert prepare(DataRequest("billion-word-small", "standard")).split == "standard"


def test_year_files_are_fetched_and_used_only_when_asked_for(downloads):
    before = prepare(DataRequest("billion-word-small"))
    assert len(downloads.ranges) == 3
    assert prepare(DataRequest("billion-word", "year-files")).split == "year-files"
    assert prepare(DataRequest("billion-word-small")).folder == before.folder


def test_a_failed_download_never_changes_the_split(downloads):
    news = downloads.files.pop("2018.sgm")
    with pytest.raises(DatasetUnavailable, match=r"HTTP 404.*DIR/newstest/.*--split standard"):
        prepare(DataRequest("billion-word"))
    downloads.files["2018.sgm"] = news
    assert prepare(DataRequest("billion-word")).split == "strict"
