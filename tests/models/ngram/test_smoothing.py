"""Each model's figures, against arithmetic by hand and against KenLM's."""

import string

import numpy as np
import pytest
import torch
import treebank

from benchmark.datamodules.prepare import DataRequest, prepare
from benchmark.models.ngram.interpolated import Interpolated, _as_if_uncounted, fit_shares
from benchmark.models.ngram.katz import Katz, good_turing_discounts
from benchmark.models.ngram.kneser_ney import KneserNey, modified_discounts
from benchmark.models.ngram.mle import MLE
from benchmark.models.ngram.unigram import Unigram

END, A, B, C, UNKNOWN = range(5)
TWO_LINES = [A, B, END, A, C, END]


def estimated(model, tokens):
    model.estimate(np.asarray(tokens, np.int32))
    return model


def after(model, *context):
    return model(torch.tensor([[END, *context]]))[0, -1].exp().tolist()


def perplexity(model, tokens):
    targets = torch.tensor(np.asarray(tokens)).long()
    features, _ = model.features(targets.roll(1)[None])
    return model.target_log_probs(features[0], targets).mean().neg().exp().item()


@pytest.fixture(scope="module")
def ptb(tmp_path_factory):
    """The `treebank` package's copy, through the reader, split and tokenizer that a run uses."""
    folder = tmp_path_factory.mktemp("ptb")
    (folder / "ptb").mkdir()
    for side in ("train", "valid", "test"):
        (folder / f"ptb/ptb.{side}.txt").write_text(treebank.penn[side].rstrip("\n") + "\n")
    data = prepare(DataRequest("ptb", split="standard", data_dir=str(folder)))
    assert data.vocab_size == 10_000
    return {side.name: np.array(side.tokens) for side in (data.train, data.valid, data.test)}


@pytest.mark.parametrize(("order", "valid", "test"), [(3, 157.765, 148.281), (5, 148.007, 141.186)])
def test_kneser_ney_matches_kenlm_on_ptb(ptb, order, valid, test):
    model = estimated(KneserNey(10_000, order=order), ptb["train"])
    assert len(ptb["test"]) == 82_430
    assert [perplexity(model, ptb["valid"]), perplexity(model, ptb["test"])] == pytest.approx([valid, test], rel=5e-5)
    assert model.notes == []


@pytest.mark.parametrize(
    ("dataset", "vocab_size", "valid", "test", "test_tokens"),
    [
        ("wikitext-2", 33_278, 234.862, 220.139, 245_569),
        ("billion-word-small", 63_922, 190.565, 185.645, 159_658),
    ],
)
def test_kneser_ney_matches_kenlm_on_prepared_corpora(corpora, dataset, vocab_size, valid, test, test_tokens):
    data = prepare(DataRequest(dataset, split="standard", data_dir=str(corpora)))
    model = estimated(KneserNey(data.vocab_size), data.train.tokens)
    assert (data.vocab_size, len(data.test.tokens)) == (vocab_size, test_tokens)
    scores = [perplexity(model, data.valid.tokens), perplexity(model, data.test.tokens)]
    assert scores == pytest.approx([valid, test], rel=5e-5)
    assert model.notes == []


def test_better_smoothing_scores_better_on_ptb(ptb):
    models = KneserNey(10_000, order=3), Interpolated(10_000, order=3), Katz(10_000, order=2), Unigram(10_000)
    scores = [perplexity(estimated(model, ptb["train"]), ptb["valid"]) for model in models]
    assert scores == sorted(scores)
    assert not any(model.notes for model in models)


def test_kneser_ney_falls_back_on_two_sentences_and_says_so():
    model = estimated(KneserNey(5, order=2), TWO_LINES)
    assert after(model, A) == pytest.approx([0.2775, 0.1275, 0.2525, 0.2525, 0.09])
    assert after(model, UNKNOWN) == pytest.approx([0.37, 0.17, 0.17, 0.17, 0.12])
    assert "1-grams, 2-grams: fell back to a fixed discount of 0.75" in model.notes[0]


def test_kneser_ney_takes_a_fixed_discount():
    model = estimated(KneserNey(5, order=2, discount=0.5), TWO_LINES)
    assert after(model, A) == pytest.approx([0.19, 0.09, 0.34, 0.34, 0.04])
    assert model.notes == []


def test_modified_discounts():
    assert modified_discounts(np.array([0, 60, 20, 10, 5])) == pytest.approx([0, 0.6, 1.1, 1.8])
    assert modified_discounts(np.array([0, 60, 20, 90, 5])) is None  # the second would be negative


@pytest.mark.parametrize("kind", [Interpolated, Katz, KneserNey])
def test_character_data(kind):
    ids = {letter: number for number, letter in enumerate("\n" + string.printable.replace("\n", ""))}
    train, valid = ([ids[letter] for letter in treebank.penn[side]] for side in ("test", "valid"))
    model = estimated(kind(len(ids), order=6), train)
    np.testing.assert_allclose(model(torch.tensor([valid[:2000]])).exp().sum(2), 1, atol=1e-6)
    assert 2.5 < perplexity(model, valid[:20_000]) < 5


@pytest.mark.parametrize("kind", [Interpolated, Katz, KneserNey])
def test_a_large_vocabulary_in_which_no_word_is_rare(kind):
    vocab_size, generator = 793_471, np.random.default_rng(0)
    words = generator.choice(np.arange(1, vocab_size), 30_000, replace=False)
    lines = generator.permutation(np.repeat(words, 4)).reshape(-1, 10)
    tokens = np.pad(lines, ((0, 0), (0, 1))).ravel()
    log_probs = estimated(kind(vocab_size, order=5), tokens)(torch.tensor([[END, *tokens[:5], vocab_size - 1]]))[0]
    np.testing.assert_allclose(log_probs.exp().sum(1), 1, atol=1e-6)
    assert log_probs.isfinite().all()
    assert log_probs[4].argmax() == tokens[4]


def test_unigram_counts_an_unseen_word_once():
    assert after(estimated(Unigram(5), TWO_LINES), A) == pytest.approx(np.array([2, 2, 1, 1, 1]) / 7)


def test_mle_is_relative_frequency_and_else_zero():
    model = estimated(MLE(5, order=3), TWO_LINES)
    assert after(model) == [0, 1, 0, 0, 0]
    assert after(model, A) == pytest.approx([0, 0, 0.5, 0.5, 0])
    assert after(model, B, A) == [0, 0, 0, 0, 0]
    assert after(estimated(MLE(5, order=2), TWO_LINES), UNKNOWN) == [0, 0, 0, 0, 0]
    assert perplexity(model, TWO_LINES) == pytest.approx(2 ** (1 / 3))
    assert perplexity(model, [A, END]) == np.inf


def test_good_turing_discounts():
    # 3 x 10 / 100 of the mass is trusted, so 1 becomes (0.8 - 0.3) / 0.7 and 2 becomes (0.75 - 0.6) / 0.7.
    kept = pytest.approx([0, 1 - 0.5 / 0.7, 2 - 0.15 / 0.7, 0])
    assert good_turing_discounts(np.array([0, 100, 40, 10])) == kept
    assert good_turing_discounts(np.array([0, 100, 40, 10, 0, 0, 3])) == kept
    assert good_turing_discounts(np.array([0, 10, 40, 10])) is None


def test_katz_hands_the_discounted_mass_to_unseen_words_only():
    model = estimated(Katz(5, order=2), TWO_LINES)
    assert after(model, A) == pytest.approx([0.2, 0.2, 0.25, 0.25, 0.1])
    assert after(model, UNKNOWN) == pytest.approx(np.array([2, 2, 1, 1, 1]) / 7)
    assert "2-grams: fell back" in model.notes[0]


def test_katz_leaves_mass_where_every_count_is_trusted():
    lines = [[A, B, END]] * 9 + [[word, END] for word in range(3, 53)] + [[word, END] for word in range(53, 73)] * 2
    model = estimated(Katz(80, order=2), np.concatenate(lines + [[word, END] for word in range(73, 78)] * 3))
    assert model.notes == []
    assert after(model, A)[B] == pytest.approx(9 / 10)
    assert sum(after(model, A)) == pytest.approx(1)


def test_katz_does_not_discount_where_no_word_is_unseen():
    assert after(estimated(Katz(2, order=2), [A, A, A, END]), A) == pytest.approx([1 / 3, 2 / 3])


def test_em_recovers_the_weights_of_a_known_mixture():
    # Of 10 words, one level always says word 0 and the next word 1. They keep 0.5 and 0.3.
    words = np.repeat([0, 1, 2], [3850, 3350, 2800])
    frequencies = np.array([words == 0, words == 1], float)
    shares = fit_shares(frequencies, np.zeros((2, len(words)), int), np.ones((2, len(words)), bool), floor=0.1)
    assert shares[:, 0] == pytest.approx([0.5, 0.3], abs=0.002)


def test_held_out_lines_are_scored_as_if_never_counted(ptb):
    class Spy(Interpolated):
        def smooth(self, counts, tokens):
            self.frequencies, _ = _as_if_uncounted(counts, tokens[cut:], len(tokens))
            return super().smooth(counts, tokens)

    cut = np.flatnonzero(ptb["valid"] == END)[-100] + 1
    held_out = torch.tensor(ptb["valid"][cut:]).long()
    rest = estimated(MLE(10_000, order=2), ptb["valid"][:cut])
    expected = rest.target_log_probs(rest.features(held_out.roll(1)[None])[0][0], held_out).exp()
    np.testing.assert_allclose(estimated(Spy(10_000, order=2), ptb["valid"]).frequencies[1], expected, rtol=1e-6)


def test_interpolated_learns_to_ignore_context_that_tells_nothing():
    train, valid = (np.append(np.random.default_rng(seed).integers(16, size=20_000), END) for seed in (0, 1))
    assert perplexity(estimated(Interpolated(16, order=4, by_count=False), train), valid) == pytest.approx(16, rel=0.01)


def test_interpolated_says_when_it_cannot_hold_text_out():
    model = estimated(Interpolated(5, order=2), TWO_LINES)
    assert after(model, A)[B] == pytest.approx(0.5 / 2 + 0.25 / 6 + 0.25 / 5)
    assert "fixed at 0.5" in model.notes[0]
