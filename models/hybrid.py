"""Gated DeltaNet and sliding-window attention in turn, as in Gated DeltaNet-H1 (Yang et al., 2025)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmark.models.base.language_model import State
from benchmark.models.gated_deltanet import DeltaRule, GatedDeltaNet
from benchmark.models.layers.rotary import rotary_table, rotate


class Hybrid(GatedDeltaNet):
    """Gated DeltaNet alternating with sliding-window attention.

    Takes `vocab_size`, the settings of `GatedDeltaNet`, and `attention_heads`, `attention_span`.
    """

    name = "hybrid"

    @dataclass(frozen=True)
    class Settings(GatedDeltaNet.Settings):
        attention_heads: int = 4
        attention_span: int = 64  # positions that each one attends to, itself among them

        def __post_init__(self) -> None:
            super().__post_init__()
            self.require_positive("attention_heads", "attention_span")

    settings: Settings

    def make_mixer(self, depth: int) -> nn.Module:
        return SlidingAttention(self.settings) if depth % 2 else DeltaRule(self.settings)


class SlidingAttention(nn.Module):
    """Its state is the last keys and values, and a 1 for each of them that the document has filled."""

    state_size = 3

    def __init__(self, settings: Hybrid.Settings) -> None:
        super().__init__()
        width, self.heads, self.span = settings.width, settings.attention_heads, settings.attention_span
        inner = self.heads * max(2, width // self.heads // 2 * 2)
        self.query_key_value = nn.Linear(width, 3 * inner, bias=False)
        self.merge = nn.Linear(inner, width, bias=False)
        nn.init.zeros_(self.merge.weight)

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        batch, time, _ = x.shape
        past = self.span - 1
        query, key, value = self.query_key_value(x).unflatten(2, (3, self.heads, -1)).unbind(2)
        if state is None:
            empty = key.new_zeros(batch, past, *key.shape[2:])
            state = empty, empty, key.new_zeros(batch, past)
        key, value, filled = (
            torch.cat([old.to(new.dtype), new], dim=1)
            for old, new in zip(state, (key, value, key.new_ones(batch, time)), strict=True)
        )
        state = key[:, time:], value[:, time:], filled[:, time:]

        # Only distances matter to rotary positions, so keys are kept unturned and each call counts from zero.
        table = rotary_table(past + time, key.shape[3], x.device)
        query, key = rotate(query, table[:, past:]), rotate(key, table)
        in_span = torch.ones(time, past + time, dtype=torch.bool, device=x.device).triu().tril(past)
        visible = in_span & (filled[:, None, None] > 0)
        query, key, value = (part.transpose(1, 2) for part in (query, key, value))
        mixed = functional.scaled_dot_product_attention(query, key, value, visible)
        return self.merge(mixed.transpose(1, 2).flatten(2)), state
