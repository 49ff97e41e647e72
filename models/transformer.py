"""The causal Transformer: pre-norm residual blocks of multi-head attention and a squared-ReLU network."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmark.common.context_window import ContextWindow
from benchmark.models.base.language_model import State
from benchmark.models.base.neural import NeuralModel
from benchmark.models.base.settings import require
from benchmark.models.layers.dropout import dropout


class Transformer(NeuralModel):
    """Causal Transformer, with rotary or learned positions.

    Takes `vocab_size`, the settings of `NeuralModel`, and `layers`, `heads`, `expansion`, `positions`, `window`.
    """

    name = "transformer"
    presets = {
        "smoke": {"lr": 0.02, "batch_tokens": 256},
        "quick": {"lr": 0.012, "weight_decay": 0.2, "dropout": 0.05},
        "quick-large": {"lr": 0.008, "weight_decay": 0.05, "dropout": 0.0},
        "long": {
            "lr": 0.008, "weight_decay": 0.3, "dropout": 0.15, "layers": 3, "batch_tokens": 2048, "softmax": "adaptive",
        },
        "long-large": {"weight_decay": 0.05, "dropout": 0.0},
        "full": {"lr": 0.003, "weight_decay": 0.3, "dropout": 0.3, "layers": 6, "window": 128, "batch_tokens": 4096},
        # The shape and optimizer of Transformer-XL base, without its memory, rounded to multiples of 8.
        "full-large": {
            "layers": 16, "heads": 8, "expansion": 5.0, "window": 152, "batch_tokens": 9728, "dropout": 0.1,
            "optimizer": "adamw", "lr": 0.00025, "weight_decay": 0.0, "clip": 0.25, "schedule": "cosine",
        },
    }  # fmt: skip

    @dataclass(frozen=True)
    class Settings(NeuralModel.Settings):
        input_scale: float = 12.0
        layers: int = 2
        heads: int = 4
        expansion: float = 2.0  # width of each block's network, in model widths
        positions: Literal["rotary", "learned"] = "rotary"
        stride: int = 0  # new tokens in each scoring window; 0 for half a window

        def __post_init__(self) -> None:
            super().__post_init__()
            self.require_positive("layers", "heads", "expansion")
            require(0 <= self.stride <= self.window, f"stride is {self.stride}; give at most window, {self.window}.")

    settings: Settings

    def __init__(self, vocab_size: int, **settings: Any) -> None:
        super().__init__(vocab_size, **settings)
        width, window, narrowed = self.settings.width, self.settings.window, self.embedding_size != self.settings.width
        head_size = max(2, width // self.settings.heads // 2 * 2)
        self.widen = nn.Linear(self.embedding_size, width, bias=False) if narrowed else nn.Identity()
        self.places = nn.Embedding(window, width) if self.settings.positions == "learned" else None
        if self.places is not None:
            nn.init.normal_(self.places.weight, std=0.2)
        self.blocks = nn.ModuleList(TransformerBlock(self.settings, head_size) for _ in range(self.settings.layers))
        self.norm = nn.LayerNorm(width)
        self.narrow = nn.Linear(width, self.embedding_size, bias=False) if narrowed else nn.Identity()
        angles = torch.outer(torch.arange(window), 1000 ** (-torch.arange(0, head_size, 2) / head_size))
        self.rope_cos_sin: Tensor
        rope_cos_sin = torch.stack([angles.cos().repeat(1, 2), torch.cat([-angles.sin(), angles.sin()], dim=1)])
        self.register_buffer("rope_cos_sin", rope_cos_sin, persistent=False)

    @property
    def context_window(self) -> ContextWindow:
        window = self.settings.window
        return ContextWindow(window, overlap=window - (self.settings.stride or max(1, window // 2)))

    def body(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        time = x.shape[1]
        x = self.widen(x).float()
        if self.places is not None:
            x = x + self.places.weight[:time]
        rope_cos_sin = self.rope_cos_sin[:, :time] if self.places is None else None
        for block in self.blocks:
            x = block(x, rope_cos_sin)
        return self.narrow(self.norm(x)), None


class TransformerBlock(nn.Module):
    def __init__(self, settings: Transformer.Settings, head_size: int) -> None:
        super().__init__()
        width, inner = settings.width, max(1, round(settings.width * settings.expansion))
        self.heads, self.rate = settings.heads, settings.dropout
        self.attention_norm, self.network_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query_key_value = nn.Linear(width, 3 * self.heads * head_size, bias=False)
        self.merge = nn.Linear(self.heads * head_size, width, bias=False)
        self.up, self.down = nn.Linear(width, inner, bias=False), nn.Linear(inner, width, bias=False)
        # Each block starts as the identity.
        nn.init.zeros_(self.merge.weight)
        nn.init.zeros_(self.down.weight)

    def forward(self, x: Tensor, rope_cos_sin: Tensor | None) -> Tensor:
        x = x + dropout(self.attend(self.attention_norm(x), rope_cos_sin), self.rate, self.training)
        inner = functional.relu(self.up(self.network_norm(x)))
        return x + dropout(self.down(inner * inner), self.rate, self.training)

    def attend(self, x: Tensor, rope_cos_sin: Tensor | None) -> Tensor:
        query, key, value = self.query_key_value(x).unflatten(2, (3, self.heads, -1)).unbind(2)
        if rope_cos_sin is not None:
            cos, sin = rope_cos_sin.to(query.dtype)[:, :, None]
            query, key = (part * cos + part.roll(part.shape[-1] // 2, -1) * sin for part in (query, key))
        query, key, value = (part.transpose(1, 2) for part in (query, key, value))
        # Rows are padded on the right only, so the causal mask also hides the padding.
        time = x.shape[1]
        if query.dtype == torch.bfloat16 and query.device.type == "cpu" and time <= 256:
            # Here the fused kernel is several times slower than the plain products.
            future = query.new_full((time, time), -torch.inf).triu(1)
            mixed = ((query * query.shape[-1] ** -0.5) @ key.mT + future).softmax(-1) @ value
        else:
            mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.merge(mixed.transpose(1, 2).flatten(2))
