"""Decoding a token at a time gives what reading the whole text gives."""

import numpy as np
import pytest
import torch

from benchmark import LSTM, FeedForward, Transformer
from benchmark.pipeline.decoding import decoding

TEXT = [0, 3, 1, 4, 0, 1, 5, 2, 6, 5, 3, 5]


@pytest.mark.parametrize(
    ("model_class", "settings"), [(LSTM, {}), (LSTM, {"bptt": "full"}), (Transformer, {}), (FeedForward, {})]
)
def test_a_growing_text_gets_the_distributions_of_the_whole(model_class, settings):
    model = model_class(7, width=8, **settings).eval()
    with decoding(model, adaptive=False) as decoder:
        for length in range(2, len(TEXT) + 1):
            start = 4 if settings and length > 4 else 0  # the last line alone
            expected = model(torch.tensor([TEXT[start:length]]))[0, -1]
            np.testing.assert_allclose(decoder.next_log_probs(TEXT[:length]), expected, atol=1e-5)


@pytest.mark.parametrize(("base", "adaptive"), [(LSTM, False), (Transformer, True)])
def test_no_token_is_learnt_twice_and_the_model_is_left_as_it_was(base, adaptive):
    seen = []

    class Counting(base):
        tokens_read = 0

        def body(self, x, state):
            self.tokens_read += x.shape[1]
            seen.append(self.tokens_read)
            return super().body(x, state)

    model = Counting(7, width=8)
    with decoding(model, adaptive) as decoder:
        for length in (3, 4, 5):
            decoder.next_log_probs(TEXT[:length])
    assert (seen, model.tokens_read) == ([3, 4, 5], 0)
