"""Mamba-2 (Dao and Gu, 2024): a selective state space in attention's place."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmark.models.base.language_model import State
from benchmark.models.base.stack import STACK_PRESETS, StackModel
from benchmark.models.layers.linear_attention import Decay, chunked_attention
from benchmark.models.layers.short_conv import ShortConv


class Mamba2(StackModel):
    """Mamba-2's selective state space, in the Transformer's stack.

    Takes `vocab_size`, the settings of `StackModel`, and `heads`, `value_share`, `key_share`, `conv`.
    """

    name = "mamba2"
    recurrent = True
    presets = STACK_PRESETS

    @dataclass(frozen=True)
    class Settings(StackModel.Settings):
        heads: int = 4
        # In model widths. These give the layer as many parameters as attention has.
        value_share: float = 1.0  # the paper's expansion, which is 2 in a model with no other network
        key_share: float = 0.5  # the paper's state size
        conv: int = 4

        def __post_init__(self) -> None:
            super().__post_init__()
            self.require_positive("heads", "value_share", "key_share", "conv")

    settings: Settings

    def make_mixer(self, depth: int) -> nn.Module:
        return StateSpace(self.settings)


class StateSpace(nn.Module):
    """The paper's C, B and x are the query, key and value. All heads share the first two."""

    state_size = 2

    def __init__(self, settings: Mamba2.Settings) -> None:
        super().__init__()
        width, self.heads = settings.width, settings.heads
        inner = self.heads * max(1, round(width * settings.value_share / self.heads))
        key_size = max(1, round(width * settings.key_share))
        self.sizes = [key_size, key_size, inner]
        self.query_key_value = nn.Linear(width, sum(self.sizes), bias=False)
        self.conv = ShortConv(sum(self.sizes), settings.conv)
        self.decay = Decay(width, self.heads)
        self.skip = nn.Parameter(torch.ones(self.heads))
        self.gate = nn.Linear(width, inner, bias=False)
        self.norm = nn.RMSNorm(inner, eps=1e-5)
        self.merge = nn.Linear(inner, width, bias=False)
        nn.init.zeros_(self.merge.weight)

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        before, memory = state or (None, None)
        mixed, before = self.conv(self.query_key_value(x), before)
        query, key, value = functional.silu(mixed).split(self.sizes, dim=2)
        value = value.unflatten(2, (self.heads, -1)).transpose(1, 2)
        step, log_decay = self.decay(x)
        y, memory = chunked_attention(query[:, None], key[:, None], step[..., None] * value, log_decay, memory)
        y = (y + self.skip[:, None, None] * value).transpose(1, 2).flatten(2)
        return self.merge(self.norm(y * functional.silu(self.gate(x)))), (before, memory)
