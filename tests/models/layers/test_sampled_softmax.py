"""The sampled softmax estimates the exact one without bias, and training ends on the exact one."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from benchmark import LSTM
from benchmark.datamodules.batches import Stream, TrainingBatches
from benchmark.models.layers.sampled_softmax import WordSampler, sampled_cross_entropy

COUNTS = 20_000 // np.arange(1, 501) ** 2  # most words are never seen
TARGETS = np.array([0, 3, 3, 250, 499])
CPU = torch.device("cpu")


def test_chances_follow_the_counts_and_add_up_to_the_size():
    chances = WordSampler(COUNTS, 40).chances
    assert chances.sum() == pytest.approx(40) and chances[0] == 1 and chances.min() > 0
    assert chances[60] / chances[400] == pytest.approx((5.5 / 0.5) ** 0.75)


def test_each_word_counts_once_on_average_and_a_target_always():
    sampler, weights = WordSampler(COUNTS, 100), np.zeros((4000, 500))
    for seed, row in enumerate(weights):
        words, offsets = sampler.draw(TARGETS, [seed], CPU)
        np.add.at(row, words.numpy(), offsets.exp().numpy())
    assert (weights[:, TARGETS] == 1).all()
    np.testing.assert_allclose(weights.mean(0), 1, atol=0.25)
    assert weights.mean() == pytest.approx(1, abs=0.005)


def test_the_loss_and_its_gradients_are_those_of_a_softmax_over_the_sample():
    torch.manual_seed(0)
    inputs = hidden, weight, bias = [torch.randn(*shape, requires_grad=True) for shape in ((5, 8), (500, 8), (500,))]
    sample, targets = WordSampler(COUNTS, 40).draw(TARGETS, [0], CPU), torch.from_numpy(TARGETS)
    times = torch.zeros(500).index_add(0, sample.words, sample.offsets.exp())
    expected = functional.cross_entropy(hidden @ weight.T + bias + times.log(), targets)
    loss = sampled_cross_entropy(hidden, weight, bias, targets, 1 / 5, sample)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(torch.autograd.grad(loss, inputs), torch.autograd.grad(expected, inputs))


@pytest.mark.parametrize(("negatives", "sampled_steps"), [(40, 8), (0, 0), (300, 0)])
def test_training_ends_on_the_exact_softmax_and_a_small_vocabulary_keeps_it(negatives, sampled_steps):
    model = LSTM(500, width=8, window=8, negatives=negatives, exact_share=0.25)
    model.start_from(COUNTS, [])
    sampled = []
    for batch in TrainingBatches(Stream(np.arange(320) % 9, np.array([0, 320])), model.context_window, 32, 320):
        model.zero_grad()
        model.training_step(batch, 0).backward()
        sampled.append(bool((model.tokens.bias.grad == 0).any()))
    assert sampled == [True] * sampled_steps + [False] * (10 - sampled_steps)
