"""Stacked Elman, LSTM and GRU cells, with the regularisers of AWD-LSTM (Merity et al., 2018)."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from benchmark.models.base.language_model import Reading, State
from benchmark.models.base.neural import NeuralModel
from benchmark.models.base.settings import require
from benchmark.models.layers.dropout import dropout

_CELLS = {"elman": nn.RNN, "lstm": nn.LSTM, "gru": nn.GRU}
_SCORING_CHUNK = 128  # changes no score, since the state is carried
_LONGEST_LINE = 2048  # under full BPTT; a longer line is cut


class RecurrentModel(NeuralModel):
    recurrent = True

    @dataclass(frozen=True)
    class Settings(NeuralModel.Settings):
        cell: Literal["elman", "lstm", "gru"] = "lstm"
        layers: int = 1
        window: int = 32
        bptt: Literal["truncated", "full"] = "truncated"  # `full` reads whole lines, each from an empty state
        orthogonal: bool = True
        weight_dropout: float = 0.0  # on the hidden-to-hidden matrices
        hidden_dropout: float = -1.0  # between layers; below 0 for `dropout`
        activation_penalty: float = 0.0  # on the size of the outputs
        slowness_penalty: float = 0.0  # on their change from step to step

        def __post_init__(self) -> None:
            super().__post_init__()
            self.require_positive("layers")
            self.require_rates("weight_dropout")
            require(self.hidden_dropout < 1, f"hidden_dropout is {self.hidden_dropout}; give a rate below 1.")

    settings: Settings

    def __init__(self, vocab_size: int, **settings: Any) -> None:
        super().__init__(vocab_size, **settings)
        width, depth = self.settings.width, self.settings.layers
        # The last of several layers is as wide as the embeddings, so that the softmax can be tied to them.
        sizes = [self.embedding_size, *[width] * (depth - 1), self.embedding_size if depth > 1 else width]
        cell = _CELLS[self.settings.cell]
        self.layers = nn.ModuleList(cell(sizes[at], sizes[at + 1], batch_first=True) for at in range(depth))
        narrowed = sizes[-1] != self.embedding_size
        self.project = nn.Linear(sizes[-1], self.embedding_size, bias=False) if narrowed else nn.Identity()
        self._penalty: Tensor | None = None
        if self.settings.orthogonal:
            for name, weight in self.layers.named_parameters():
                if "weight_hh" in name:
                    for gate in weight.data.split(weight.shape[1]):
                        nn.init.orthogonal_(gate)

    @property
    def reading(self) -> Reading:
        if self.settings.bptt == "full":
            return Reading(_SCORING_CHUNK, recurrent=True, per_line=True, train_window=_LONGEST_LINE)
        return Reading(_SCORING_CHUNK, recurrent=True, train_window=self.settings.window)

    def body(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        per_layer = 2 if self.settings.cell == "lstm" else 1
        carried: list[Tensor] = []
        for depth, layer in enumerate(self.layers):
            if depth:
                x = self.drop(x, self.settings.hidden_dropout)
            before: Any = None
            if state is not None:
                own = tuple(part[None].to(x.dtype) for part in state[depth * per_layer : (depth + 1) * per_layer])
                before = own if per_layer == 2 else own[0]
            x, after = self._run(layer, x, before)
            carried += [part[0] for part in (after if per_layer == 2 else [after])]
        if self.training and (self.settings.activation_penalty or self.settings.slowness_penalty):
            self._penalty = self._regularise(x.float())
        return self.project(x), tuple(carried)

    def _run(self, layer: Any, x: Tensor, state: Any) -> tuple[Tensor, Any]:
        if not (self.training and self.settings.weight_dropout):
            return layer(x, state)
        dropped = dropout(layer.weight_hh_l0, self.settings.weight_dropout, training=True)
        return torch.func.functional_call(layer, {"weight_hh_l0": dropped}, (x, state))

    def _regularise(self, outputs: Tensor) -> Tensor:
        # Merity et al. penalise the outputs after dropout; this is that term's expectation.
        size = outputs.square().mean() / (1 - self.settings.dropout)
        change = outputs.diff(dim=1).square().mean() if outputs.shape[1] > 1 else 0
        return self.settings.activation_penalty * size + self.settings.slowness_penalty * change

    def penalty(self) -> Tensor | None:
        penalty, self._penalty = self._penalty, None
        return penalty
