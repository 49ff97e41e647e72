"""Puts a user's layer in attention's place in the Transformer's stack."""

import re
from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor, nn

from benchmark.errors import OutputError
from benchmark.models.base.constructor import (
    WIDTH,
    Constructor,
    has_lazy_parameters,
    on_any_device,
    without_side_effects,
)
from benchmark.models.base.language_model import State
from benchmark.models.base.module_io import StateLayout, call, call_with_state, is_recurrent, penalty_of
from benchmark.models.base.stack import StackModel

LAYER_WIDTH = re.compile(rf"{WIDTH.pattern}|embed_dim")


class LayerAdapter(StackModel):
    presets_from = "transformer"  # the built-in model whose presets it takes
    constructor: ClassVar[Constructor]
    setting_names: ClassVar[dict[str, str]]  # by the layer's own argument

    def make_mixer(self, layer_idx: int) -> nn.Module:
        layer = self._build()
        if layer_idx == 0:
            self.recurrent = is_recurrent(layer)
            with without_side_effects():
                throwaway = self._build()  # a layer may learn from what it reads
                self.layout = on_any_device(throwaway, lambda device: self._inspect(throwaway, device))
        if has_lazy_parameters(layer):
            with torch.no_grad():
                call(layer, torch.zeros(2, self.settings.window, self.settings.width), self.recurrent)
        return UserLayer(layer, self.layout)

    def _build(self) -> nn.Module:
        values = {argument: getattr(self.settings, name) for argument, name in self.setting_names.items()}
        return self.constructor(self.settings.width, values, self.settings.window)

    @torch.no_grad()
    def _inspect(self, layer: nn.Module, device: torch.device) -> StateLayout | None:
        """Raises if the layer does not run at this width."""
        time = min(3, self.settings.window) if device.type == "meta" else self.settings.window
        x = torch.ones(2, time, self.settings.width, device=device)
        try:
            UserLayer(layer.eval(), StateLayout.of(layer, x) if self.recurrent else None)(x)
        except Exception as error:
            if device.type == "meta":
                raise RuntimeError("The layer does not run on the meta device.") from error
            raise
        return StateLayout.of(layer, x) if self.recurrent else None

    def penalty(self) -> Tensor | None:
        losses = [loss for block in self.blocks if (loss := block.mixer.take_penalty()) is not None]
        return sum(losses[1:], losses[0]) if losses else None


class UserLayer(nn.Module):
    def __init__(self, layer: nn.Module, layout: StateLayout | None) -> None:
        super().__init__()
        self.layer, self.layout = layer, layout
        self.state_size = sum(leaf is not None for leaf in layout.leaves) if layout else 0
        self._penalty: Tensor | None = None

    def forward(self, x: Tensor, state: State = None) -> tuple[Tensor, State]:
        output = call_with_state(self.layer, x, self.layout, state)
        if output.main.shape != x.shape:
            raise OutputError(
                f"forward returned {list(output.main.shape)}; a layer must return its input's shape, "
                f"[batch, time, width], here {list(x.shape)}.",
                self.layer.forward,
            )
        if self.training:
            self._penalty = penalty_of(self.layer, output)
        return output.main, output.state

    def take_penalty(self) -> Tensor | None:
        penalty, self._penalty = self._penalty, None
        return penalty


def adapt_layer(function: Callable[..., nn.Module], name: str) -> type[LayerAdapter]:
    """A layer's class or factory as a model, with no presets yet."""
    constructor = Constructor(function, LAYER_WIDTH)
    # A layer's own `window` or `expansion` is not the stack's.
    taken = set(StackModel.Settings.__dataclass_fields__) - {"dropout"}
    names = {argument: f"layer_{argument}" if argument in taken else argument for argument in constructor.defaults}
    defaults = {names[argument]: default for argument, default in constructor.defaults.items()}
    model_class = constructor.model_class(LayerAdapter, name, defaults)
    model_class.setting_names = names
    return model_class
