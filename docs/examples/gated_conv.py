"""A gated convolutional language model (after Dauphin et al., 2017), as a plain PyTorch module."""

from torch import Tensor, nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, width: int, kernel: int, dilation: int, dropout: float) -> None:
        super().__init__()
        self.reach = (kernel - 1) * dilation
        self.norm = nn.LayerNorm(width)
        self.mix = nn.Conv1d(width, width, kernel, dilation=dilation, groups=width)
        self.gate, self.out = nn.Linear(width, 2 * width), nn.Linear(width, width)
        self.drop = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        # All the padding goes on the left, so that no position reads a later one.
        past = functional.pad(self.norm(x).mT, (self.reach, 0))
        return x + self.drop(self.out(functional.glu(self.gate(self.mix(past).mT))))


class GatedConv(nn.Module):
    def __init__(
        self, vocab_size: int, width: int = 160, layers: int = 3, kernel: int = 4, dropout: float = 0.1
    ) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocab_size, width)
        self.blocks = nn.Sequential(*(Block(width, kernel, 2**depth, dropout) for depth in range(layers)))
        self.norm, self.drop = nn.LayerNorm(width), nn.Dropout(dropout)
        self.out = nn.Linear(width, vocab_size)
        self.out.weight = self.embed.weight
        nn.init.normal_(self.embed.weight, std=0.5 * width**-0.5)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.drop(self.embed(tokens) * self.embed.embedding_dim**0.5)
        return self.out(self.drop(self.norm(self.blocks(x))))
