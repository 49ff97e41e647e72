"""ARPA export, read back by KenLM."""

import math

import numpy as np
import pytest
import torch

from benchmark.errors import ModelError
from benchmark.models.ngram.arpa import arpa_words
from benchmark.models.ngram.interpolated import Interpolated
from benchmark.models.ngram.katz import Katz
from benchmark.models.ngram.kneser_ney import KneserNey
from benchmark.models.ngram.mle import MLE
from benchmark.models.ngram.unigram import Unigram

AWKWARD = ["<eos>", "the", " ", "a b", "\t", "<s>", "</s>", "<UNK>", "", "naïve", "\\end\\", "<0x20>"]


def text(size, words, seed):
    odds = 1 / np.arange(2, words + 2)
    return np.append(np.random.default_rng(seed).choice(words, size, p=odds / odds.sum()), 0).astype(np.int32)


def read_back(path):
    return pytest.importorskip("kenlm", reason="kenlm does not build on Python 3.13").Model(str(path))


def assert_kenlm_agrees(model, pieces, tokens, path):
    model.write_arpa(path, pieces)
    reader, words = read_back(path), arpa_words(pieces)
    lines = np.split(tokens, np.flatnonzero(tokens == 0)[:-1] + 1)
    theirs = [score for line in lines for score, _, _ in reader.full_scores(" ".join(words[i] for i in line[:-1]))]
    targets = torch.tensor(tokens).long()
    ours = model.target_log_probs(model.features(targets.roll(1)[None])[0][0], targets)
    np.testing.assert_allclose(theirs, ours / math.log(10), atol=1e-5)


@pytest.mark.parametrize("unknown", ["<unk>", "known"])
@pytest.mark.parametrize(
    ("kind", "order"), [(Unigram, 1), *((kind, n) for kind in (Interpolated, Katz, KneserNey) for n in (1, 2, 5))]
)
def test_kenlm_gives_the_same_scores(kind, order, unknown, tmp_path):
    pieces = [*AWKWARD, unknown, *(f"w{number}" for number in range(40))]
    model, train = kind(len(pieces), order=order), text(3000, len(pieces) - 3, seed=0)
    model.estimate(train)
    assert_kenlm_agrees(model, pieces, np.append(train, text(1000, len(pieces), seed=1)), tmp_path / "model.arpa")


def test_lengths_that_no_line_reaches_are_left_out(tmp_path):
    model = KneserNey(3, order=20)
    model.estimate(np.array([1, 2, 0, 0, 2, 0]))
    assert_kenlm_agrees(model, ["<eos>", "a", "b"], text(200, 3, seed=0), tmp_path / "model.arpa")
    assert read_back(tmp_path / "model.arpa").order == 4


def test_only_what_would_be_misread_is_respelt():
    words = arpa_words(["<eos>", "<unk>", "50%", "a b", "<s>"])
    assert words == ["</s>", "<unk>", "50%", "a<U+0020>b", "<U+003C>s>"]


@pytest.mark.parametrize(
    ("kind", "pieces", "name", "message"),
    [
        (MLE, ["<eos>", "a", "b"], "model.arpa", "Export kneser-ney, katz"),
        (Katz, ["<eos>", "a"], "model.arpa", "3 words, but 2 pieces"),
        (Katz, ["<eos>", "a", "a"], "model.arpa", "2 pieces would be written as 'a'"),
        (Katz, ["<eos>", "a", "b"], "absent/model.arpa", "Cannot write"),
    ],
)
def test_a_failed_export_is_explained_and_leaves_nothing(kind, pieces, name, message, tmp_path):
    model = kind(3)
    model.estimate(np.array([1, 2, 0]))
    with pytest.raises(ModelError, match=message):
        model.write_arpa(tmp_path / name, pieces)
    assert not list(tmp_path.iterdir())
