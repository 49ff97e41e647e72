import base64
import csv
import gzip
import io
import json
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmark.datamodules.errors import DataError, DatasetUnavailable
from benchmark.datamodules.prepare import prepare
from benchmark.datamodules.request import DataRequest


def delimited(rows, separator=",", header=None, **dialect):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, **dialect).writerows([header or rows[0], *(row.values() for row in rows)])
    return text.getvalue()


def dated(rows, pattern):
    return [row | {"date": date.fromisoformat(row["date"]).strftime(pattern)} for row in rows]


def parquet(rows):
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pylist([row | {"date": date.fromisoformat(row["date"])} for row in rows]), buffer)
    return buffer.getvalue()


def news_docs(rows):
    encoded = [(row["date"].replace("-", ""), base64.b64encode(row["text"].encode()).decode()) for row in rows]
    return "".join(f"{day}\t{text}\t{text}\n" for day, text in [("20200130", encoded[0][1]), *encoded])


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


SAVES = {
    "comma.csv": delimited,
    "semicolon.csv": lambda rows: delimited(rows, ";"),
    "declared.csv": lambda rows: "sep=|\n" + delimited(rows, "|"),
    "tabs.tsv": lambda rows: delimited(rows, "\t", quoting=csv.QUOTE_ALL),
    "bom.csv": lambda rows: delimited(rows).encode("utf-8-sig"),
    "unicode-text.txt": lambda rows: delimited(rows, "\t").encode("utf-16"),
    "unmarked.csv": lambda rows: delimited(rows).encode("utf-16-be"),
    "windows.csv": lambda rows: delimited(rows).encode("cp1252"),
    "old-mac.csv": lambda rows: delimited(rows, lineterminator="\n").replace("\n", "\r"),
    "CAPITALS.CSV": lambda rows: delimited(rows, header=["Article ID", " PUBLISHED_AT ", "Body"]),
    "title.csv": lambda rows: "Text\nExported 1 May, by hand\n,,\n" + delimited(rows) + ",,\n\nTotal: 30,,\n",
    "joined.csv": lambda rows: delimited(rows[:9]) + "\ufeff" + delimited(rows[9:]),
    "reversed.csv": lambda rows: delimited(rows[::-1]),
    "day-first.csv": lambda rows: delimited(dated(rows, "%d/%m/%Y")),
    "month-first.csv": lambda rows: delimited(dated(rows, "%m/%d/%y")),
    "words.csv": lambda rows: delimited(dated(rows, "%B %d, %Y")),
    "zipped.csv.gz": lambda rows: gzip.compress(delimited(rows).encode()),
    "array.json": lambda rows: json.dumps(rows, indent=2),
    "wrapped.json": lambda rows: json.dumps({"count": 30, "articles": rows}),
    "pretty.jsonl": lambda rows: "\n".join(json.dumps(row, indent=1) for row in rows),
    "nested.jsonl": lambda rows: lines({"text": row["text"].split("\n"), "meta": row} for row in rows),
    "padded.jsonl": lambda rows: lines(row | {"text": " " + row["text"].replace("\n", " \r\n\r\n")} for row in rows),
    "typed.parquet": parquet,
    "news-docs.2020.en.filtered.gz": lambda rows: gzip.compress(news_docs(rows).encode()),
}


@pytest.fixture
def load(tmp_path):
    def run(name, content, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return prepare(DataRequest(str(tmp_path / name), tokenizer="char", **options))

    return run


@pytest.fixture
def clean(load, rows):
    return load("clean.jsonl", lines(rows))


@pytest.mark.parametrize("name", SAVES)
def test_every_way_to_save_a_table_gives_the_same_data(load, rows, clean, name):
    prepared = load(name, SAVES[name](rows))
    assert (prepared.digest, prepared.audit["splits"]) == (clean.digest, clean.audit["splits"])
    assert prepared.audit["articles"]["status"] == "verified"
    assert "\n".join(prepared.test.lines()) == "\n".join(row["text"] for row in rows[27:])


def test_the_order_of_rows_within_a_day_means_nothing(load, rows):
    monthly = dated(rows, "%Y-%m-01")
    assert load("one.jsonl", lines(monthly)).digest == load("other.jsonl", lines(monthly[::-1])).digest


@pytest.mark.parametrize("marks", [{3: '"{}', 5: '{}"'}, {3: '"Yes," {}'}])
def test_quotation_marks_in_unquoted_tsv_are_text(load, rows, prose, marks):
    rows = [row | {"text": marks.get(n, "{}").format(prose(n))} for n, row in enumerate(rows)]
    table = "id\tdate\ttext\n" + "".join("\t".join(row.values()) + "\n" for row in rows)
    assert load("plain.tsv", table).digest == load("clean.jsonl", lines(rows)).digest


def test_a_very_long_cell(load, rows, prose):
    rows[0]["text"] = prose(0, 100_000)
    assert load("long.csv", delimited(rows)).train.line_bytes[0] == len(rows[0]["text"]) + 1


def test_flags_name_columns_and_encoding(load, rows, clean):
    table = delimited(rows, header=["Nr", "Tag", "Meldung"]).encode("mac_roman")
    flags = {"id_column": "nr", "date_column": "Tag", "text_column": "Meldung", "encoding": "mac_roman"}
    assert load("german.csv", table, **flags).digest == clean.digest
    assert load("undated.csv", delimited(rows), date_column="none").audit["time"]["status"] == "not checkable"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,words\n1,a\n", "no text column among 'id', 'words'.*--text-column"),
        ("a.csv", "body,content\na,b\n", "could be 'body' or 'content'.*--text-column"),
        ("a.csv", 'date,text\n2020-01-01,"a\nb"\n,c\n', "line 4, has no date"),
        ("a.csv", "date,text\n2020-01-01,a\nsoon,b\n", "line 3: cannot read 'soon'"),
        ("a.csv", "date,text\n03/04/2020,a\n", "ambiguous.*--date-format"),
        ("a.csv", "date,text\n2020-01-01,a, b\n", "line 2, has 3 cells"),
        ("a.csv", 'id,text\n1,"open\n2,b\n', "line 2, cannot be read"),
        ("a.csv", "id,text\n1,a\n,b\n", "line 3, has no id"),
        ("a.csv", "date,text\n2020-01-01,a\n2020-01-01,b\n", "at least 3 different dates"),
        ("a.csv", ("text\n" + "café " * 50).encode() + b"\ncaf\xe9\n", "line 3, is not utf-8"),
        ("a.csv", "id,text\n", "holds no text"),
        ("a.csv.gz", gzip.compress(b"id,text\n" * 99, mtime=0)[:-9], "incomplete"),
        ("a.png", b"\x89PNG" + bytes(range(256)), "is not utf-8 text"),
        ("a.parquet", b"PAR1 and no more", "damaged Parquet"),
        ("a.jsonl", '{"text": "a"}\n{"text": \n', "line 2, is not JSON"),
        ("a.jsonl", '{"text": "a"}\n{"text": "b", "date": 2020}\n', "line 1, has no date"),
        ("a.jsonl", '"just a string"\n', "not a JSON object"),
        ("news-docs.2020", "20200101\tonly two\n", "line 1, is not a date"),
    ],
)
def test_bad_files_name_the_place_and_the_remedy(load, name, content, message):
    with pytest.raises(DataError, match=message):
        load(name, content)


def test_a_folder_of_text_files_is_dated_by_their_names(tmp_path, rows, clean):
    folder = tmp_path / "diary"
    for row in rows:
        path = folder / f"{row['date'].replace('-', '/')} night-train.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(row["text"], "utf-8")
    (folder / "README.md").write_text("About this diary")
    (folder / ".DS_Store").write_bytes(b"\0\1")
    prepared = prepare(DataRequest(str(folder), tokenizer="char"))
    assert (prepared.name, prepared.digest, prepared.audit["time"]["status"]) == ("diary", clean.digest, "verified")
    (folder / "stray.txt").write_text("no date")
    with pytest.raises(DataError, match=r"stray\.txt has no date in its name"):
        prepare(DataRequest(str(folder)))


def test_three_text_files_keep_their_sides_and_their_order(tmp_path, prose):
    folder = tmp_path / "ptb"
    folder.mkdir()
    (folder / "my.train.txt").write_text(f"{prose(1)}\n{prose(2)}\n\n{prose(3)}\n")
    (folder / "my.test.txt").write_text("".join(f"{prose(n)}\n" for n in range(4, 9)))
    with pytest.raises(DataError, match="no valid file"):
        prepare(DataRequest(str(folder)))
    (folder / "Dev.txt").write_text(prose(9))
    prepared = prepare(DataRequest(str(folder)))
    assert [side["documents"] for side in prepared.audit["splits"].values()] == [2, 1, 5]
    assert list(prepared.test.lines()) == [prose(n) for n in range(4, 9)]
    assert (prepared.name, prepared.audit["articles"]["status"]) == ("own-ptb", "not checkable")


@pytest.mark.parametrize("parts", [{"train": (0, 30)}, {"train": (0, 24), "validation": (24, 27), "test": (27, 30)}])
def test_a_hub_dataset_is_read_like_a_table(monkeypatch, rows, clean, parts):
    import datasets

    served = {part: datasets.Dataset.from_list(rows[slice(*span)]) for part, span in parts.items()}
    monkeypatch.setattr(datasets, "load_dataset", lambda *name: {("me/news", "en"): served}[name])
    assert prepare(DataRequest("hf:me/news:en", tokenizer="char")).digest == clean.digest
    with pytest.raises(DatasetUnavailable, match="give their path as --dataset"):
        prepare(DataRequest("hf:me/other"))
