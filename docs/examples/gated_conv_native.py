"""The same gated convolution on `NeuralModel`, which supplies the embeddings, the softmax and the width."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmark import NeuralModel

State = tuple[Tensor, ...] | None


class NativeGatedConv(NeuralModel):
    recurrent = True  # each layer's last inputs are carried on, so no window cuts the context short

    @dataclass(frozen=True)
    class Settings(NeuralModel.Settings):
        layers: int = 3
        kernel: int = 4

    def __init__(self, vocab_size: int, **settings: Any) -> None:
        super().__init__(vocab_size, **settings)
        size, kernel, depths = self.embedding_size, self.settings.kernel, range(self.settings.layers)
        self.norms = nn.ModuleList(nn.LayerNorm(size) for _ in depths)
        self.mixes = nn.ModuleList(nn.Conv1d(size, size, kernel, dilation=2**depth, groups=size) for depth in depths)
        self.gates = nn.ModuleList(nn.Linear(size, 2 * size) for _ in depths)
        self.outs = nn.ModuleList(nn.Linear(size, size) for _ in depths)
        self.norm = nn.LayerNorm(size)

    def body(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        carried = []
        for depth, mix in enumerate(self.mixes):
            reach = (self.settings.kernel - 1) * 2**depth
            before = state[depth] if state else x.new_zeros(len(x), reach, x.shape[2])
            past = torch.cat([before, self.norms[depth](x)], dim=1)
            carried.append(past[:, x.shape[1] :])
            x = x + self.drop(self.outs[depth](functional.glu(self.gates[depth](mix(past.mT).mT))))
        return self.norm(x), tuple(carried)
