"""Gated DeltaNet and sliding-window attention in turn, as in Gated DeltaNet-H1 (Yang et al., 2025)."""

from dataclasses import dataclass

from torch import nn

from benchmark.models.base.settings import Positive
from benchmark.models.gated_deltanet import GatedDeltaNet
from benchmark.models.layers.attention import Attention


class Hybrid(GatedDeltaNet):
    """Gated DeltaNet alternating with sliding-window attention.

    Takes `vocab_size`, the settings of `GatedDeltaNet`, and `attention_heads`, `attention_span`.
    """

    name = "hybrid"

    @dataclass(frozen=True)
    class Settings(GatedDeltaNet.Settings):
        attention_heads: Positive[int] = 4
        attention_span: Positive[int] = 64  # positions that each one attends to, itself among them

    settings: Settings

    def make_mixer(self, layer_idx: int) -> nn.Module:
        if layer_idx % 2 == 0:
            return super().make_mixer(layer_idx)
        return Attention(self.settings.width, self.settings.attention_heads, span=self.settings.attention_span)
