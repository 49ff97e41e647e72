"""The causal Transformer: pre-norm residual blocks of multi-head attention and a squared-ReLU MLP."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from torch import nn

from benchmark.models.base.settings import NonNegative, Positive
from benchmark.models.base.stack import STACK_PRESETS, StackModel
from benchmark.models.layers.attention import Attention


class Transformer(StackModel):
    """Causal Transformer, with rotary or learned positions.

    Takes `vocab_size`, the settings of `NeuralModel`, and `layers`, `heads`, `expansion`, `positions`, `window`,
    `conv`, `norm`, `network`.
    """

    name = "transformer"
    # The short convolution wins on valid. It is no default of `Settings`, since older checkpoints have none.
    presets = {budget: settings | {"conv": 4} for budget, settings in STACK_PRESETS.items()} | {
        # The shape and optimizer of Transformer-XL base, without its memory, rounded to multiples of 8.
        "full-large": {
            "layers": 16, "heads": 8, "expansion": 5.0, "window": 152, "batch_tokens": 9728, "dropout": 0.1,
            "optimizer": "adamw", "lr": 0.00025, "weight_decay": 0.0, "clip": 0.25, "schedule": "cosine", "conv": 0,
        },
    }  # fmt: skip

    @dataclass(frozen=True)
    class Settings(StackModel.Settings):
        heads: Positive[int] = 4
        conv: NonNegative[int] = 0  # positions in a short convolution before attention; 0 for none
        positions: Literal["rotary", "learned"] = "rotary"  # type: ignore[assignment]

    settings: Settings

    def make_mixer(self, layer_idx: int) -> nn.Module:
        settings = self.settings
        return Attention(settings.width, settings.heads, settings.conv, rotary=settings.positions == "rotary")

    def named_parameters(self, *args: Any, **kwargs: Any) -> Iterator[tuple[str, nn.Parameter]]:
        """Each block's convolution comes last. `init_range`, `clip` and stored dynamic evaluations follow the order."""
        named = super().named_parameters(*args, **kwargs)
        for _, of_block in itertools.groupby(named, key=lambda item: item[0].split(".")[:2]):
            yield from sorted(of_block, key=lambda item: item[0].endswith(".mixer.conv.weight"))
