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


def test_two_sides_are_pooled_only_when_asked(folder):
    path = folder(["train_en.txt", "test_en.txt"], [20, 10])
    with pytest.raises(DataError, match=r"no valid file.*--cuts 80/10/10"):
        sizes(path)
    assert sizes(path, cuts="80/10/10") == [24, 3, 3]


def with_column(rows, name="split", labels=("train", "valid", "test")):
    cells = [label for label, size in zip(labels, SIZES, strict=True) for _ in range(size)]
    return [row | {name: cell} for row, cell in zip(rows, cells, strict=True)]


@pytest.mark.parametrize("name", ["split", "Subset", "fold_name"])
def test_a_column_gives_the_sides(jsonl, rows, name):
    path = jsonl([*with_column(rows, name, ("Training", "dev", "TEST")), {"id": "empty", "text": ""}])
    assert sizes(path) == sizes(path, split="standard") == sizes(path, split_column=name) == SIZES
    assert sizes(path, split_column="none") == sizes(path, cuts="80/10/10") == [24, 3, 3]


def test_the_sides_of_a_column_are_checked(jsonl, rows):
    with pytest.raises(SplitViolation, match="Train runs to"):
        sizes(jsonl(with_column(rows[::-1])))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (("train", "train", "test"), "no valid row"),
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
