"""A plain module and some parts, whose traces stand for users' own."""

from torch import nn

import benchmark


class Plain(nn.Module):
    def __init__(self, vocab_size, width=32, dropout=0.1):
        super().__init__()
        self.embedding, self.dropout = nn.Embedding(vocab_size, width), nn.Dropout(dropout)
        self.gru, self.head = nn.GRU(width, width, batch_first=True), nn.Linear(width, vocab_size)

    def forward(self, tokens):
        return self.head(self.gru(self.dropout(self.embedding(tokens)))[0])


class Projection(nn.Module):
    """A mixer or a feed-forward block that ends in a linear layer."""

    def __init__(self, width):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))

    def forward(self, x):
        return self.layers(x)


class Gated(benchmark.Attention):
    def __init__(self, width):
        super().__init__(width)
        self.gate = nn.Linear(width, self.heads)

    def score_bias(self, x):
        return self.gate(x).mT[:, :, None]
