import pytest

from benchmark.datamodules.errors import DataError, SplitViolation
from benchmark.datamodules.prepare import prepare
from benchmark.datamodules.request import DataRequest

SIZES = [12, 8, 10]  # no cut would give these


def sizes(dataset, **options):
    return [side["documents"] for side in prepare(DataRequest(str(dataset), **options)).audit["splits"].values()]


@pytest.fixture
def folder(tmp_path, prose):
    def write(names, lines=SIZES):
        for number, (name, count) in enumerate(zip(names, lines, strict=True)):
            path = tmp_path / "own" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("".join(f"{prose(f'{name} {number} {n}')}\n" for n in range(count)))
        return tmp_path / "own"

    return write


@pytest.mark.parametrize(
    "names",
    [
        "train_en.txt valid_en.txt test_en.txt",
        "train.en dev.en test.en",
        "news.train news.valid news.test",
        "TrainSet.txt ValSet.txt TestSet.txt",
        "my-train-v2.txt my-eval-v2.txt my-holdout-v2.txt",
        "train_big.txt valid.txt test2020_final.txt",
        "data/train.txt data/validation.txt data/test.txt",
        "train_test/train.txt train_test/val.txt train_test/test.txt",
        "split=train/part-0.txt split=val/part-0.txt split=test/part-0.txt",
    ],
)
def test_file_names_give_the_sides(folder, names):
    folder(["vocab.txt", "notes.txt", "todo.txt", "train.py", "test.pkl"], [3] * 5)
    assert sizes(folder(names.split())) == SIZES


def test_companion_files_are_named_and_not_read(folder):
    folder(["train_labels.txt", "valid_labels.txt", "test_labels.txt"])
    prepared = prepare(DataRequest(str(folder(["train.txt", "valid.txt", "test.txt"]))))
    assert len(prepared.train.offsets) - 1 == SIZES[0]
    assert prepared.notes == ["Not read: test_labels.txt, train_labels.txt, valid_labels.txt."]


def test_articles_whose_titles_name_a_side_are_no_split(folder):
    titles = [f"Topic {n}.txt" for n in range(27)] + ["Training.txt", "Test.txt", "Child development.txt"]
    assert sizes(folder(titles, [1] * 30)) == [24, 3, 3]


def test_dated_articles_that_mention_two_sides_are_no_split(folder):
    names = [f"2020-01-{day}-{topic}.txt" for day, topic in enumerate(["test-ban", "job-training", *"abcdefgh"], 10)]
    assert sizes(folder(names, [1] * 10)) == [8, 1, 1]


def test_two_sides_among_many_other_files_stop(folder):
    with pytest.raises(DataError, match="test and train are named as sides"):
        sizes(folder(["train.txt", "test.txt", "a.txt", "b.txt", "c.txt"], [5] * 5))


@pytest.mark.parametrize("given", ["test", "valid"])
@pytest.mark.parametrize("split", ["strict", "standard"])
def test_two_files_keep_the_held_out_one_as_test(folder, given, split):
    path = folder(["train_en.txt", f"{given}_en.txt"], [20, 10])
    prepared = prepare(DataRequest(str(path), split))
    assert list(prepared.test.lines()) == (path / f"{given}_en.txt").read_text().splitlines()
    assert list(prepared.valid.lines()) == (path / "train_en.txt").read_text().splitlines()[18:]
    assert prepared.notes[0].endswith(f"Test is the given {given}, and valid is the end of train.")
    assert sizes(path, cuts="80/10/10") == [24, 3, 3]


def test_an_empty_third_file_is_still_refused(folder):
    with pytest.raises(SplitViolation, match="test side is empty"):
        sizes(folder(["train.txt", "valid.txt", "test.txt"], [20, 10, 0]))


def with_column(rows, name="split", labels=("train", "valid", "test")):
    cells = [label for label, size in zip(labels, SIZES, strict=True) for _ in range(size)]
    return [row | {name: cell} for row, cell in zip(rows, cells, strict=True)]


@pytest.mark.parametrize("name", ["split", "Subset", "fold_name"])
def test_a_column_gives_the_sides(jsonl, rows, name):
    path = jsonl([*with_column(rows, name, ("Training", "dev", "TEST")), {"id": "empty", "text": ""}])
    assert sizes(path) == sizes(path, split="standard") == sizes(path, split_column=name) == SIZES
    assert sizes(path, split_column="none") == sizes(path, cuts="80/10/10") == [24, 3, 3]


def test_the_sides_of_a_column_are_checked(jsonl, rows):
    with pytest.raises(SplitViolation, match=r"Train runs to.*--cuts 80/10/10"):
        sizes(jsonl(with_column(rows[::-1])))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (("valid", "valid", "test"), "no train row"),
        (("train", "spare", "test"), "line 13, has 'spare' as its split.*--split-column none"),
        ((0, 1, 2), "line 1, has '0' as its split"),
    ],
)
def test_a_column_that_is_not_three_sides_stops(jsonl, rows, labels, message):
    with pytest.raises(DataError, match=message):
        sizes(jsonl(with_column(rows, labels=labels)))


@pytest.mark.parametrize(("name", "labels"), [("split", ["train"] * 3), ("topic", ["train", "bus", "ship"])])
def test_other_columns_leave_the_corpus_to_be_cut(jsonl, rows, name, labels):
    assert sizes(jsonl(with_column(rows, name, labels))) == [24, 3, 3]


def test_valid_is_the_latest_part_of_a_dated_train(jsonl, rows):
    rows = with_column(rows, labels=("train", "train", "test"))
    rows[19]["id"] = rows[0]["id"]
    audit = prepare(DataRequest(jsonl(rows[::-1]))).audit
    assert [side["documents"] for side in audit["splits"].values()] == [18, 1, 10]
    assert audit["splits"]["valid"]["earliest"] == rows[18]["date"]
    assert audit["time"]["status"] == audit["articles"]["status"] == "verified"
    assert sizes(jsonl(rows), date_column="none", id_column="none") == [18, 2, 10]
    with pytest.raises(SplitViolation, match="ids are on more than one side: a0"):
        sizes(jsonl([*rows[:-1], rows[-1] | {"id": "a0"}]))


@pytest.mark.parametrize(("earlier", "message"), [(0, "just one date"), (2, "has most of it.*--allow shares")])
def test_a_train_of_one_date_gives_no_valid(jsonl, rows, earlier, message):
    rows = with_column(rows, labels=("train", "train", "test"))
    rows[earlier:20] = [row | {"date": rows[19]["date"]} for row in rows[earlier:20]]
    with pytest.raises(DataError, match=message):
        sizes(jsonl(rows))


def test_flags_give_the_sides(jsonl, rows):
    sides = [row["split"] for row in with_column(rows)]
    flagged = [
        row | {"is_valid": side == "valid", "is_test": int(side == "test")}
        for row, side in zip(rows, sides, strict=True)
    ]
    assert sizes(jsonl(flagged)) == SIZES
    assert sizes(jsonl([row | {"is_train": side != "test"} for row, side in zip(rows, sides, strict=True)])) == [
        18,
        2,
        10,
    ]
    assert sizes(jsonl([row | {"is_valid": True} for row in rows])) == [24, 3, 3]
    with pytest.raises(DataError, match="line 30, has 'valid and test'"):
        sizes(jsonl([*flagged[:-1], flagged[-1] | {"is_valid": True}]))
