"""Plug-ins for `make gpu-check`. The probes must refuse the one that sees the future, and accept the others."""

import torch
from torch import Tensor, nn


class Causal(nn.Module):
    def __init__(self, vocab_size: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocab_size, 64)
        self.gru = nn.GRU(64, 64, batch_first=True)
        self.out = nn.Linear(64, vocab_size)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.out(self.gru(self.embed(tokens))[0])


class SeesTheFuture(Causal):
    def forward(self, tokens: Tensor) -> Tensor:
        return super().forward(tokens.roll(-1, dims=1))


class Bf16Only(nn.Module):
    """A layer that refuses float32, as flash-attn does."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = nn.Linear(width, 3 * width)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.qkv(x)[:, None].chunk(3, dim=-1)
        if query.dtype != torch.bfloat16:
            raise TypeError("This kernel takes bfloat16 alone.")
        return nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)[:, 0]
