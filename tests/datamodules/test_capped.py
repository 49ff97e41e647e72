import numpy as np
import pytest

from benchmark.datamodules.corpus import Document
from benchmark.datamodules.leakage import leakage_sets
from benchmark.datamodules.prepare import audit, prepare
from benchmark.datamodules.request import DataRequest
from benchmark.datamodules.splitting.report import format_audit


@pytest.fixture
def documents(prose):
    """Each has 32 words, with its two line ends. Valid has 3 of them, and test 20."""
    sides = ["train"] * 30 + ["valid"] * 3 + ["test"] * 20
    return [Document(str(n), [prose(n, 20), prose(-n - 1, 10)], n, n, side) for n, side in enumerate(sides)]


@pytest.mark.parametrize("tokenizer", ["word", "char"])
@pytest.mark.parametrize("settings", [{}, {"restarts_at_lines": True}])
def test_it_is_as_if_only_evenly_spaced_documents_were_given(prepare_documents, documents, tokenizer, settings):
    capped = prepare_documents(documents, settings, tokenizer=tokenizer, most_held_out=150)
    given = prepare_documents([*documents[:33], *documents[35::5]], settings, tokenizer=tokenizer)
    assert (capped.digest, capped.text_digest, capped.held_out_cap) == (given.digest, given.text_digest, 150)
    assert (capped.valid.words, capped.test.words) == (96, 128)
    assert np.array_equal(capped.test.earliest, given.test.earliest)
    assert np.array_equal(capped.unigram_counts, given.unigram_counts)


def test_the_audit_is_of_all_and_says_what_was_kept(prepare_documents, documents):
    capped = prepare_documents(documents, most_held_out=150)
    assert capped.audit["splits"] == prepare_documents(documents).audit["splits"]
    assert capped.audit["kept"]["test"] == {"documents": 4, "tokens": 128, "words": 128}
    assert "test keeps 4 of 20 documents (128 of 640 words)" in capped.notes[-1]
    assert "capped at 150 words" in format_audit(capped.audit)


def test_two_documents_are_kept_whatever_the_cap(prepare_documents, documents):
    capped = prepare_documents(documents, most_held_out=1)
    assert (capped.valid.words, capped.test.words) == (64, 64)


@pytest.mark.parametrize(
    ("count", "cap", "limits"), [(53, 640, None), (53, 10**6, None), (53, 150, (200, 50)), (35, 96, None)]
)
def test_a_cap_that_cuts_nothing_makes_no_copy(prepare_documents, documents, fresh_cache, count, cap, limits):
    capped = prepare_documents(documents[:count], most_held_out=cap, limits=limits)
    assert (capped.folder, capped.held_out_cap) == (prepare_documents(documents[:count], limits=limits).folder, 0)
    assert len(list(fresh_cache.glob("prepared/*/"))) == 1


def test_audit_and_leakage(jsonl, rows):
    request = DataRequest(jsonl(rows), cuts="50/10/40", most_held_out=250)
    assert audit(request)["kept"]["test"]["words"] == prepare(request).test.words <= 250
    assert {data.held_out_cap for data in leakage_sets(request).values()} == {250}
