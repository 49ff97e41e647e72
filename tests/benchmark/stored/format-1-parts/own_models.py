"""The plug-ins of the checkpoints beside this file. Their attributes share names that the baselines once had."""

import torch
from torch import nn

import benchmark


class Stage(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.attention_norm, self.network_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.up, self.down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        self.merge, self.strength = nn.Linear(width, width), nn.Linear(width, 1)

    def forward(self, x):
        x = x + self.merge(self.attention_norm(x)) * self.strength(x).sigmoid()
        return x + self.down(self.up(self.network_norm(x)).relu())


class Plain(nn.Module):
    def __init__(self, vocab_size, width=8):
        super().__init__()
        self.words, self.places = nn.Embedding(vocab_size, width), nn.Embedding(64, width)
        self.blocks = nn.Sequential(Stage(width))
        self.head = nn.Linear(width, vocab_size)

    def forward(self, tokens):
        return self.head(self.blocks(self.words(tokens) + self.places.weight[: tokens.shape[1]]))


def factory(vocab_size, width=8):
    return nn.Sequential(nn.Embedding(vocab_size, width), Stage(width), nn.Linear(width, vocab_size, bias=False))


class Native(benchmark.NeuralModel):
    def __init__(self, vocab_size, **settings):
        super().__init__(vocab_size, **settings)
        self.places = nn.Embedding(64, self.embedding_size)
        self.blocks = nn.Sequential(Stage(self.embedding_size))

    def body(self, x, state):
        return self.blocks(x + self.places.weight[: x.shape[1]]), None


class LongerLSTM(benchmark.LSTM):
    def __init__(self, vocab_size, **settings):
        super().__init__(vocab_size, **settings)
        self.stage = Stage(self.embedding_size)

    def body(self, x, state):
        return super().body(self.stage(x), state)


class LongerTransformer(benchmark.Transformer):
    def __init__(self, vocab_size, **settings):
        super().__init__(vocab_size, **settings)
        self.stage = Stage(self.embedding_size)

    def body(self, x, state):
        return super().body(self.stage(x), state)


class Stateless(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.merge, self.strength = nn.Linear(width, width), nn.Linear(width, 1)

    def forward(self, x):
        return self.merge(x.cumsum(1) / 8) * self.strength(x).sigmoid()


class Stateful(nn.Module):
    recurrent = True

    def __init__(self, width):
        super().__init__()
        self.cell, self.merge = nn.GRU(width, width, batch_first=True), nn.Linear(width, width)

    def forward(self, x, state):
        x, state = self.cell(x, state)
        return self.merge(x), state


class Delayed(Stateless):
    state_size = 1

    def forward(self, x, state):
        padded = torch.cat([state[0] if state else torch.zeros_like(x[:, :1]), x], dim=1)
        return self.merge(padded[:, :-1]) * self.strength(x).sigmoid(), (padded[:, -1:],)


class OwnMixer(benchmark.GatedDeltaNet):
    def make_mixer(self, depth):
        return Delayed(self.settings.width) if depth else super().make_mixer(depth)
