"""A study's `transformer` as a plain module, with every matrix drawn from N(0, 0.02) as in GPT-2."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def rotate(x: Tensor) -> Tensor:
    """Rotary positions, on [batch, heads, time, size]."""
    time, half = x.shape[2], x.shape[3] // 2
    angles = torch.outer(torch.arange(time, device=x.device), 1000 ** (-torch.arange(half, device=x.device) / half))
    cos, sin, first, second = angles.cos().to(x.dtype), angles.sin().to(x.dtype), x[..., :half], x[..., half:]
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


class Block(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float, alibi: bool) -> None:
        super().__init__()
        self.heads, self.drop = heads, nn.Dropout(dropout)
        self.alibi = alibi
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.conv = nn.Conv1d(width, width, 4, padding=3, groups=width, bias=False)
        self.qkv, self.out = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width, bias=False)
        self.up, self.down = nn.Linear(width, 2 * width, bias=False), nn.Linear(2 * width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        y = self.norm1(x)
        y = y + self.conv(y.mT).mT[:, : x.shape[1]]
        query, key, value = self.qkv(y).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        distance = torch.arange(x.shape[1], device=x.device)[:, None] - torch.arange(x.shape[1], device=x.device)
        slopes = self.alibi * 2 ** (-8 * torch.arange(1, self.heads + 1, device=x.device) / self.heads)
        bias = (-slopes[None, :, None, None] * distance).masked_fill(distance < 0, -torch.inf).to(value.dtype)
        mixed = functional.scaled_dot_product_attention(rotate(query), rotate(key), value, bias)
        x = x + self.drop(self.out(mixed.transpose(1, 2).flatten(2)))
        return x + self.drop(self.down(functional.relu(self.up(self.norm2(x))).square()))


class PlainTransformer(nn.Module):
    def __init__(
        self,
        vocab_size: int,
        width: int = 256,
        layers: int = 4,
        heads: int = 4,
        dropout: float = 0.1,
        alibi: bool = True,
    ) -> None:
        super().__init__()
        self.embed, self.drop = nn.Embedding(vocab_size, width), nn.Dropout(dropout)
        self.blocks = nn.Sequential(*(Block(width, heads, dropout, alibi) for _ in range(layers)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, vocab_size, bias=False)
        self.head.weight = self.embed.weight
        for param in self.parameters():
            if param.dim() == 2:
                nn.init.normal_(param, std=0.02)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.drop(self.norm(self.blocks(self.drop(self.embed(tokens))))))
