from datetime import date, timedelta

import numpy as np
import pytest

from benchmark.datamodules.errors import DataError
from benchmark.datamodules.leakage import leakage_sets
from benchmark.datamodules.prepare import prepare
from benchmark.datamodules.request import DataRequest


def token_lines(side):
    return [tuple(line) for line in np.split(np.array(side.tokens), np.flatnonzero(side.tokens == 0)[:-1] + 1)]


def test_three_trains_of_one_size_differ_only_in_what_they_leak(jsonl, prose):
    articles = [[prose(f"{n}.{line}", 14 + line) for line in range(2 + n % 5)] for n in range(120)]
    days = [(date(2020, 1, 1) + timedelta(n)).isoformat() for n in range(120)]
    request = DataRequest(jsonl({"date": day, "text": text} for day, text in zip(days, articles, strict=True)))
    strict, sets = prepare(request), leakage_sets(request)
    assert list(sets) == ["past", "period", "articles"]
    assert len({prepared.digest for prepared in sets.values()}) == 3
    assert np.array_equal(sets["past"].train.tokens, strict.train.tokens)

    owner = {(*strict.tokenizer.encode(line), 0): n for n, article in enumerate(articles) for line in article}
    test = token_lines(sets["past"].test)
    tested, past = {owner[line] for line in test}, {owner[line] for line in token_lines(strict.train)}
    added = {}
    for kind, prepared in sets.items():
        assert prepared.tokenizer.pieces == strict.tokenizer.pieces
        assert token_lines(prepared.test) == test and np.array_equal(prepared.valid.tokens, strict.valid.tokens)
        assert [(*strict.tokenizer.encode(line), 0) for line in prepared.test.lines()] == test
        train = token_lines(prepared.train)
        assert len(prepared.train.tokens) == prepared.train.offsets[-1] == len(strict.train.tokens)
        assert len(train) == len(prepared.train.line_bytes) and not set(train) & set(test)
        added[kind] = {owner[line] for line in train if line in owner} - past
    assert added["articles"] and added["articles"] <= tested
    assert added["period"] and not added["period"] & tested
    assert added["period"] <= {owner[line] for line in token_lines(strict.test)}
    swapped = sets["period"].audit["leakage"]["swapped_tokens"]
    assert swapped > 0 and sets["articles"].notes[0].startswith(f"{swapped:,} of")
    assert sets["articles"].audit["articles"]["status"] == sets["period"].audit["time"]["status"] == "violated"


def test_leakage_needs_dates_and_articles_of_several_lines(jsonl, rows, prose):
    with pytest.raises(DataError, match="has no dates"):
        leakage_sets(DataRequest(jsonl(rows), date_column="none"))
    with pytest.raises(DataError, match="several lines"):
        leakage_sets(DataRequest(jsonl(row | {"text": prose(row["id"])} for row in rows)))
