"""The causal Transformer: pre-norm residual blocks of multi-head attention and a squared-ReLU network."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmark.models.base.language_model import State
from benchmark.models.base.settings import require
from benchmark.models.base.stack import STACK_PRESETS, Block, StackModel
from benchmark.models.layers.rotary import rotary_table, rotate
from benchmark.models.layers.short_conv import ShortConv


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
        heads: int = 4
        conv: int = 0  # positions in a short convolution before attention; 0 for none
        positions: Literal["rotary", "learned"] = "rotary"  # type: ignore[assignment]

        def __post_init__(self) -> None:
            super().__post_init__()
            self.require_positive("heads")
            require(self.conv >= 0, f"conv is {self.conv}; give a number of positions, or 0 for none.")

    settings: Settings

    def make_block(self, depth: int) -> Block:
        return TransformerBlock(self.settings)


class TransformerBlock(Block):
    """Holds the attention's matrices itself, since checkpoints store them under these names."""

    query_key_value: nn.Linear
    merge: nn.Linear

    def __init__(self, settings: Transformer.Settings) -> None:
        width, heads = settings.width, settings.heads
        head_size = max(2, width // heads // 2 * 2)
        super().__init__(
            settings,
            query_key_value=nn.Linear(width, 3 * heads * head_size, bias=False),
            merge=nn.Linear(heads * head_size, width, bias=False),
        )
        self.heads = heads
        nn.init.zeros_(self.merge.weight)  # each block starts as the identity
        self.conv = ShortConv(width, settings.conv) if settings.conv else None
        self.rotary = settings.positions == "rotary"

    def mix(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        time = x.shape[1]
        if self.conv is not None:
            x = x + self.conv(x)[0]
        query, key, value = self.query_key_value(x).unflatten(2, (3, self.heads, -1)).unbind(2)
        if self.rotary:
            table = rotary_table(time, query.shape[3], x.device)
            query, key = rotate(query, table), rotate(key, table)
        query, key, value = (part.transpose(1, 2) for part in (query, key, value))
        # Rows are padded on the right only, so the causal mask also hides the padding.
        if query.dtype == torch.bfloat16 and query.device.type == "cpu" and time <= 256:
            # Here the fused kernel is several times slower than the plain products.
            future = query.new_full((time, time), -torch.inf).triu(1)
            mixed = ((query * query.shape[-1] ** -0.5) @ key.mT + future).softmax(-1) @ value
        else:
            mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.merge(mixed.transpose(1, 2).flatten(2)), None
