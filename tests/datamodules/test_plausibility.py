import random
import re

import pytest

from benchmark.datamodules import progress
from benchmark.datamodules.errors import DataError
from benchmark.datamodules.prepare import prepare
from benchmark.datamodules.request import DataRequest


def stops(dataset, message, **options):
    """The message must end with an --allow that works."""
    with pytest.raises(DataError, match=message) as caught:
        prepare(DataRequest(str(dataset), **options))
    return prepare(DataRequest(str(dataset), allow=re.search(r"--allow (\w+)", str(caught.value))[1], **options))


@pytest.mark.parametrize(
    ("day", "message"),
    [("2999-01-01", "line 6: .* in the future"), ("0202-01-28", "a5 is dated 0202-01-28, over a century before")],
)
def test_a_date_far_from_the_rest(jsonl, rows, day, message):
    rows[5]["date"] = day
    stops(jsonl(rows), message)


def test_numbers_that_only_look_like_years(jsonl, rows):
    stops(jsonl([row | {"date": 1001 + n} for n, row in enumerate(rows)]), "a29 is dated 1030")


def test_a_future_date_in_a_file_name(tmp_path, prose):
    (folder := tmp_path / "diary").mkdir()
    for day in range(10, 20):
        (folder / f"2999-01-{day}.txt").write_text(prose(day))
    stops(folder, r"2999-01-19\.txt is dated 2999-01-19, which is in the future")


def test_sides_far_from_their_shares(jsonl, rows):
    path = jsonl(rows[:2] + [row | {"date": "2020-06-01"} for row in rows[2:]])
    assert len(stops(path, "3.33/3.33/93.3 of the words, far from the 80/10/10").train.offsets) == 2
    assert len(prepare(DataRequest(path, cuts="3/3/94")).train.offsets) == 2


def test_a_tiny_corpus_may_miss_its_shares(jsonl, rows):
    assert len(prepare(DataRequest(jsonl(rows[:3]))).train.offsets) == 2


def test_a_corpus_of_three_years_has_a_year_a_side(jsonl, rows):
    audit = prepare(DataRequest(jsonl([row | {"date": 2018 + n // 10} for n, row in enumerate(rows)]))).audit
    assert [side["documents"] for side in audit["splits"].values()] == [10, 10, 10]
    stops(jsonl([row | {"date": 2018 + (n >= 7) + (n >= 9)} for n, row in enumerate(rows)]), "far from")


@pytest.mark.parametrize("first_file", [15, 5])
def test_ids_that_restart_in_each_file(jsonl, rows, tmp_path, first_file):
    for number, part in enumerate([rows[:first_file], rows[first_file:15], rows[15:27], rows[27:]]):
        jsonl([row | {"id": n} for n, row in enumerate(part)], f"monthly/{number}.jsonl")
    with pytest.raises(DataError, match=r"have the id of an earlier one, such as \d.*--id-column none"):
        prepare(DataRequest(str(tmp_path / "monthly")))
    assert len(prepare(DataRequest(str(tmp_path / "monthly"), id_column="none")).test.offsets) == 4


def test_stray_blank_lines(tmp_path, prose):
    path = tmp_path / "lines.txt"
    path.write_text("A title\n\n" + "".join(f"{prose(n)}\n" for n in range(30)) + "\nThe end\n")
    stops(path, r"blank lines \(at 2, 33\) that divide it into 3 documents")


@pytest.mark.parametrize("first", [0x4E00, 0x0E01], ids=["Chinese", "Thai"])
def test_a_script_without_spaces_under_word(jsonl, rows, first):
    draw = random.Random(0)
    phrases = ["".join(chr(first + draw.randrange(40)) for _ in range(9)) for _ in rows]
    path = jsonl([row | {"text": f"{phrase}。{phrase[::-1]}。"} for row, phrase in zip(rows, phrases, strict=True)])
    stops(path, "no spaces between words.*--tokenizer char or --tokenizer bpe")
    assert prepare(DataRequest(path, tokenizer="char")).test.unknown_rate == 0


def test_a_vocabulary_too_small_for_the_text(jsonl, rows):
    stops(jsonl(rows), "keeps 3 words.*--vocab-size is too small", vocab_size=3)


def test_markup_in_the_text_column(jsonl, rows):
    stops(jsonl([row | {"text": re.sub(r"(w1\d)", r"<b>\1</b>", row["text"])} for row in rows]), "are markup")
    assert prepare(DataRequest(jsonl([row | {"text": f"<p>{row['text']}</p>"} for row in rows]))).vocab_size > 40


def test_an_unknown_check_is_named():
    with pytest.raises(DataError, match="Cannot --allow 'all': choose from dates"):
        DataRequest("ptb", allow="dates,all")


@pytest.mark.parametrize("opening", ["", "A title\n"])
def test_a_slice_of_long_lines_has_its_size(jsonl, rows, prose, opening):
    path = jsonl([row | {"text": opening + prose(n, 9000)} for n, row in enumerate(rows[:4])])
    part = prepare(DataRequest(path, limits=(3000, 500)))
    assert [len(side.tokens) for side in (part.train, part.valid, part.test)] == [3000, 500, 500]
    assert (opening + prose(3, 9000)).startswith("\n".join(part.test.lines()))
    assert not part.train.tokens[part.train.offsets[1:] - 1].any()


def test_slow_passes_show_progress(jsonl, rows, monkeypatch, capsys, fresh_cache):
    monkeypatch.setattr(progress, "DELAY", 0)
    prepare(DataRequest(jsonl(rows)))
    out, err = capsys.readouterr()
    assert not out and all(stage in err for stage in ("Reading", "Comparing documents", "Tokenizing", "Writing"))
