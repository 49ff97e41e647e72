import base64
import csv
import gzip
import io
import json
import tarfile
import zipfile
from datetime import date

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from xopen import xopen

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


def packed(content, packing):
    buffer = io.BytesIO()
    with xopen(buffer, "wb", threads=0, format=packing) as file:
        file.write(content)
    return buffer.getvalue()


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(zipfile.ZipInfo(name), text)
    return buffer.getvalue()


def tarred(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text.encode())
            archive.addfile(entry, io.BytesIO(text.encode()))
    return buffer.getvalue()


def workbook(**sheets):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Exported by hand"])
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for cells in [["A title"], [], list(rows[0])]:
            sheet.append(cells)
        for row in rows:
            sheet.append([date.fromisoformat(cell) if key == "date" else cell for key, cell in row.items()])
    book.save(buffer)
    return buffer.getvalue()


def spread(rows, month="%m", prefix=""):
    parts = {"year": "%Y", "month": month, "day": "%d"}
    return [
        {"id": row["id"], "text": row["text"]}
        | {prefix + name: date.fromisoformat(row["date"]).strftime(pattern) for name, pattern in parts.items()}
        for row in rows
    ]


def from_pandas(orient, **options):
    return lambda rows: pd.DataFrame(rows).to_json(orient=orient, **options)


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
    "packed.jsonl.zst": lambda rows: packed(lines(rows).encode(), "zst"),
    "packed.zip": lambda rows: zipped({"x/a.csv": delimited(rows), "x/README": "About", "__MACOSX/._a.csv": "?"}),
    "windows.zip": lambda rows: zipped({"x\\": "", "x\\a.csv": delimited(rows), "x\\README": "About"}),
    "nested.zip": lambda rows: zipped({f"{n}.zip": zipped({"a.jsonl": lines(rows[n::2])}) for n in range(2)}),
    "packed.tgz": lambda rows: gzip.compress(tarred({"./a.jsonl": lines(rows[:9]), "./b.jsonl": lines(rows[9:])})),
    "packed.tar.zst": lambda rows: packed(tarred({"a.jsonl": lines(rows)}), "zst"),
    "a-tar.txt": lambda rows: tarred({"a.jsonl": lines(rows)}),
    "book.xlsx": lambda rows: workbook(news=rows),
    "two-sheets.xlsx": lambda rows: workbook(first=rows[:9], second=rows[9:]),
    "a-workbook.csv": lambda rows: workbook(news=rows),
    **{f"{orient}.json": from_pandas(orient) for orient in ("columns", "index", "split", "table")},
    "indented.json": from_pandas("columns", indent=1),
    "epoch.json": lambda rows: pd.DataFrame(rows).astype({"date": "datetime64[ms]"}).to_json(),
    "lists.json": lambda rows: json.dumps(pd.DataFrame(rows).to_dict("list")),
    "content.json": lambda rows: json.dumps({"content": rows}),
    "spread.csv": lambda rows: delimited(spread(rows)),
    "spread-named.csv": lambda rows: delimited(spread(rows, "%B", "pub_")),
    "comma-date.csv": lambda rows: delimited(dated(rows, "%m %d, %Y")),
    "semicolon-title.csv": lambda rows: "Export\n" + delimited(rows, ";"),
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


@pytest.mark.parametrize("short_row", [1, 4, 20])
def test_a_short_row_does_not_make_an_unquoted_tsv_quoted(load, rows, prose, short_row):
    rows = [row | {"text": {3: '"{}', 9: '{}"'}.get(n, "{}").format(prose(n))} for n, row in enumerate(rows)]
    body = ["\t".join(row.values()) + ("\n" if n == short_row else "\t\n") for n, row in enumerate(rows)]
    assert load("plain.tsv", "id\tdate\ttext\ttopic\n" + "".join(body)).digest == load("a.jsonl", lines(rows)).digest


def test_lines_that_begin_with_a_number_are_not_taken_for_rows(load, prose):
    rows = [{"id": n, "text": f"{prose(n)}\n{['1,000 men', '1987, he said'][n % 2]}"} for n in range(30)]
    assert load("a.csv", delimited(rows)).digest == load("a.jsonl", lines(rows)).digest


def test_an_archive_writes_nothing_outside_its_folder(load, rows, clean, fresh_cache):
    assert load("a.zip", zipped({"../../a.jsonl": lines(rows)})).digest == clean.digest
    assert [path.parent.name for path in fresh_cache.rglob("a.jsonl")] == ["a.zip"]


def test_a_tar_that_leads_outside_its_folder_is_refused(load, rows, fresh_cache):
    with pytest.raises(DataError, match="outside the destination"):
        load("a.tar", tarred({"../../a.jsonl": lines(rows)}))
    assert not list(fresh_cache.rglob("a.jsonl"))


def test_links_in_a_tar_are_left_out(load, rows, clean):
    buffer = io.BytesIO(tarred({"a.jsonl": lines(rows)}))
    with tarfile.open(fileobj=buffer, mode="a") as archive:
        link = tarfile.TarInfo("latest.jsonl")
        link.type, link.linkname = tarfile.SYMTYPE, "a.jsonl"
        archive.addfile(link)
    assert load("a.tar", buffer.getvalue()).digest == clean.digest


@pytest.mark.parametrize("partitions", [["date"], ["year", "month", "day"]])
def test_a_hive_folder_keeps_columns_in_its_names(tmp_path, rows, clean, partitions):
    table = pa.Table.from_pylist(rows if partitions == ["date"] else spread(rows))
    pq.write_to_dataset(table, tmp_path / "hive", partitions)
    (tmp_path / "hive" / "_SUCCESS").touch()
    prepared = prepare(DataRequest(str(tmp_path / "hive"), tokenizer="char"))
    assert (prepared.digest, prepared.audit["splits"]) == (clean.digest, clean.audit["splits"])


@pytest.mark.parametrize("lists", [False, True])
def test_a_json_file_for_each_article_is_no_data_frame(jsonl, tmp_path, rows, lists):
    for row in rows:
        nested = {"article": {"text": row["text"]}, "meta": {"id": row["id"]}}
        jsonl([{"text": row["text"].split("\n"), "tags": []} if lists else nested], f"each/{row['id']}.json")
    splits = prepare(DataRequest(str(tmp_path / "each"))).audit["splits"]
    assert [side["documents"] for side in splits.values()] == [24, 3, 3]


def test_sparks_text_files_are_parts_and_not_articles(tmp_path, prose):
    (folder := tmp_path / "spark").mkdir()
    (folder / "_SUCCESS").touch()
    for part in range(3):
        (folder / f"part-0000{part}").write_text("".join(f"{prose(10 * part + n)}\n" for n in range(10)))
    assert [side["documents"] for side in prepare(DataRequest(str(folder))).audit["splits"].values()] == [24, 3, 3]


def test_a_date_in_several_columns_can_be_named(load, rows, clean):
    table = delimited(spread(rows), header=["id", "text", "Jahr", "Monat", "Tag"])
    assert load("a.csv", table, date_column="jahr,monat,tag").audit["splits"] == clean.audit["splits"]
    timed = load("b.jsonl", lines(row | {"time": "09:30"} for row in rows), date_column="date,time")
    assert timed.audit["splits"]["train"]["earliest"] == "2020-01-03T09:30:00Z"


def test_the_audit_says_what_was_read_and_what_else_holds_dates(load, rows):
    others = {"crawl_date": "date", "appeared": "date"}
    table = [{"id": r["id"], "body": r["text"], "votes": 2020} | dict.fromkeys(others, r["date"]) for r in rows]
    prepared = load("a.zip", zipped({"a.csv": delimited(table).encode("cp1252"), "logo.png": "?"}))
    assert prepared.audit["read"] == [
        "Files: a.csv.",
        "Encoding: cp1252.",
        "A document is a row.",
        "Columns: text is 'body', date is 'crawl_date', id is 'id'.",
        "Columns not used: 'votes', 'appeared'.",
    ]
    assert "Not read: logo.png." in prepared.notes
    assert "seem to be dates in 'appeared': see --date-column" in prepared.notes[-1]


def test_a_very_long_cell(load, rows, prose):
    rows[0]["text"] = prose(0, 100_000)
    assert load("long.csv", delimited(rows), allow="shares").train.line_bytes[0] == len(rows[0]["text"]) + 1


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
        ("a.csv", "7,2020-01-01,a\n8,2020-01-02,b\n", "line 1, holds data .* no header row"),
        ("a.csv", "date,text,date\n2020,a,2021\n", "could be 'date' or 'date'"),
        ("a.csv", 'id,text\n1,"open\n2,b\n3,shut"\n4,d\n', "line 2: a quotation mark joins the rows up to line 4"),
        ("a.csv", 'text,date\n"open,2020-01-01\nshut",2020-01-02\n', "line 2: a quotation mark joins"),
        ("a.csv", "text\nПривет, большой мир\n".encode("cp1251"), "name its --encoding"),
        ("a.csv", "text\ncafé\n".encode() + b"caf\xe9 na\xefve\n" * 9, "'cafÃ©': name its --encoding"),
        ("a.xlsx", zipped({"a.txt": "text"}), "cannot be read as a workbook"),
        ("a.zip", zipped({"a.pdf": "text"}), r"holds no corpus files, only a\.pdf"),
        ("a.zip", zipped({"a.txt": "text " * 99})[:-40], "Cannot unpack|damaged or incomplete"),
        ("a.tar", tarred({"a.txt": "text " * 999})[:2000], "Cannot unpack|damaged or incomplete"),
        ("a.txt", '<?xml version="1.0"?>\n<a>text</a>', "not prose.*--allow markup"),
        ("a.txt", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.csv.gz", gzip.compress(b"id,text\n" * 99, mtime=0)[:-9], "incomplete"),
        ("a.png", b"\x89PNG" + bytes(range(256)), "is not text"),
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


def test_a_hub_dataset_with_two_sides_keeps_its_test_if_that_is_strict(monkeypatch, rows, clean):
    import datasets

    def served(train, test, **options):
        parts = {"train": datasets.Dataset.from_list(train), "test": datasets.Dataset.from_list(test)}
        monkeypatch.setattr(datasets, "load_dataset", lambda *name: parts)
        prepared = prepare(DataRequest("hf:me/news", tokenizer="char", **options))
        return [side["documents"] for side in prepared.audit["splits"].values()], prepared

    assert served(rows[:20], rows[20:])[0] == served(rows[10:], rows[:10], split="standard")[0] == [18, 2, 10]
    assert served(rows[:20], rows[20:], cuts="80/10/10")[1].digest == clean.digest
    shuffled = served(rows[::2], rows[1::2])[1]
    assert shuffled.digest == clean.digest and "pooled and cut afresh" in shuffled.notes[-1]


def test_an_archive_of_one_year_keeps_its_dates(load, rows, clean):
    files = {row["date"].replace("-", "/") + ".txt": row["text"] for row in rows}
    assert load("diary.zip", zipped(files)).audit["splits"] == clean.audit["splits"]


def test_sheets_named_for_the_sides_keep_them(load, rows):
    prepared = load("a.xlsx", workbook(train=rows[:10], dev=rows[10:15], test=rows[15:]))
    assert [side["documents"] for side in prepared.audit["splits"].values()] == [10, 5, 15]
