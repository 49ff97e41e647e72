"""Gated DeltaNet (Yang et al., 2025): a memory that decays, and overwrites what it holds under a key."""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional

from benchmark.models.base.language_model import State
from benchmark.models.base.stack import STACK_PRESETS, StackModel
from benchmark.models.layers.linear_attention import Decay, chunked_attention
from benchmark.models.layers.short_conv import ShortConv


class GatedDeltaNet(StackModel):
    """The gated delta rule, in the Transformer's stack.

    Takes `vocab_size`, the settings of `StackModel`, and `heads`, `value_share`, `key_share`, `conv`.
    """

    name = "gated-deltanet"
    recurrent = True
    presets = STACK_PRESETS

    @dataclass(frozen=True)
    class Settings(StackModel.Settings):
        heads: int = 2
        # Of all heads together, in model widths. These give the layer as many parameters as attention has.
        value_share: float = 1.0  # 1.5 in the authors' code
        key_share: float = 0.5  # 0.75 there
        conv: int = 4

        def __post_init__(self) -> None:
            super().__post_init__()
            self.require_positive("heads", "value_share", "key_share", "conv")

    settings: Settings

    def make_mixer(self, depth: int) -> nn.Module:
        return DeltaRule(self.settings)


class DeltaRule(nn.Module):
    state_size = 2

    def __init__(self, settings: GatedDeltaNet.Settings) -> None:
        super().__init__()
        width, heads = settings.width, settings.heads
        key_size = max(1, round(width * settings.key_share / heads))
        value_size = max(1, round(width * settings.value_share / heads))
        self.heads, self.sizes = heads, [key_size, key_size, value_size]
        self.query_key_value = nn.Linear(width, heads * sum(self.sizes), bias=False)
        self.conv = ShortConv(heads * sum(self.sizes), settings.conv)
        self.decay = Decay(width, heads)
        self.strength = nn.Linear(width, heads, bias=False)
        self.gate = nn.Linear(width, heads * value_size, bias=False)
        self.norm = nn.RMSNorm(value_size, eps=1e-5)
        self.merge = nn.Linear(heads * value_size, width, bias=False)
        nn.init.zeros_(self.merge.weight)

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        before, memory = state or (None, None)
        mixed, before = self.conv(self.query_key_value(x), before)
        by_head = functional.silu(mixed).unflatten(2, (self.heads, -1)).transpose(1, 2)
        query, key, value = by_head.split(self.sizes, dim=3)
        query = functional.normalize(query, dim=3, eps=1e-6) * query.shape[3] ** -0.5
        key = functional.normalize(key, dim=3, eps=1e-6)
        _, log_decay = self.decay(x)
        y, memory = chunked_attention(query, key, value, log_decay, memory, self.strength(x).sigmoid().mT)
        y = self.norm(y).transpose(1, 2).flatten(2)
        return self.merge(y * functional.silu(self.gate(x))), (before, memory)
