"""A trained model that is given a set number of tokens of context, whatever it was trained on."""

from dataclasses import dataclass

import torch
from torch import Tensor

from benchmark.common.context_window import ContextWindow
from benchmark.models.base.language_model import LanguageModel, State
from benchmark.models.wrappers.base import Wrapper, carry_state

_STRIDES_IN_A_WINDOW = 4  # so each token gets at least three quarters of the length


class LimitedContext(Wrapper):
    @dataclass(frozen=True)
    class Settings(LanguageModel.Settings):
        length: int = 64

    settings: Settings

    @property
    def context_window(self) -> ContextWindow:
        length = self.settings.length
        return ContextWindow(length, overlap=length - max(1, length // _STRIDES_IN_A_WINDOW))

    def features(self, tokens: Tensor, state: State = None) -> tuple[Tensor, State]:
        context = self.base.context_window
        if not context.recurrent or isinstance(self.base, Wrapper):  # a control takes any length at once
            return self.base.features(tokens)[0], None
        pieces = []
        for piece in tokens.split(context.window, dim=1):
            features, state = carry_state(self.base, piece.contiguous(), state)
            pieces.append(features)
        return torch.cat(pieces, dim=1), None

    def target_log_probs(self, features: Tensor, targets: Tensor) -> Tensor:
        return self.base.target_log_probs(features, targets)
