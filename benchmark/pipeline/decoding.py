"""Gives the next token's distribution as a text grows, without reading the text again."""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch

from benchmark.models.base.language_model import LanguageModel, State
from benchmark.models.wrappers.base import carry_state
from benchmark.scoring.scorer import copy_of, evaluating, is_built_in


class Decoder:
    """A recurrent model keeps its state between calls. Any other reads its last window."""

    def __init__(self, model: LanguageModel, adaptive: bool) -> None:
        self.model, self.adaptive = model, adaptive
        self.state: State = None
        self.read = 0  # tokens that the state holds

    def next_log_probs(self, tokens: list[int]) -> np.ndarray:
        """`tokens` go on from those of the call before."""
        context = self.model.context_window
        # Windows overlap, so a model that learns as it reads would learn each token many times.
        model = copy_of(self.model) if self.adaptive and not context.recurrent else self.model
        new = tokens[self.read :] if context.recurrent else tokens[-context.window :]
        for chunk in torch.tensor([new], device=model.device).split(context.window, dim=1):
            features, self.state = carry_state(model, chunk, self.state) if context.recurrent else model.features(chunk)
        self.read = len(tokens)
        return model.log_probs(features[0, -1:])[0].cpu().double().numpy()


@contextlib.contextmanager
def decoding(model: LanguageModel, adaptive: bool) -> Iterator[Decoder]:
    """Leaves the model as it was."""
    with evaluating(model), evaluating(model if is_built_in(model) else copy_of(model)) as reader:
        yield Decoder(reader, adaptive)
