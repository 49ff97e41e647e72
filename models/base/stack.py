"""A stack of pre-norm residual blocks, each a layer that mixes positions and then a feed-forward network."""

from dataclasses import dataclass
from typing import Any, Literal

from torch import Tensor, nn
from torch.nn import functional

from benchmark.common.context_window import ContextWindow
from benchmark.models.base.language_model import State
from benchmark.models.base.neural import NeuralModel
from benchmark.models.base.settings import require
from benchmark.models.layers.dropout import dropout

# Where every model on this stack starts, before it is tuned.
STACK_PRESETS: dict[str, dict[str, Any]] = {
    "smoke": {"lr": 0.02, "batch_tokens": 256},
    "quick": {"lr": 0.012, "weight_decay": 0.2, "dropout": 0.0},
    "quick-large": {"lr": 0.008, "weight_decay": 0.05, "dropout": 0.0},
    "long": {
        "lr": 0.01, "weight_decay": 0.4, "dropout": 0.2, "embedding_dropout": 0.1, "layers": 4, "batch_tokens": 4096,
    },
    "long-large": {"weight_decay": 0.05, "dropout": 0.0, "embedding_dropout": 0.0},
    "full": {"lr": 0.003, "weight_decay": 0.3, "dropout": 0.3, "layers": 6, "window": 128, "batch_tokens": 4096},
    "full-large": {"weight_decay": 0.05, "dropout": 0.1, "layers": 16, "window": 152, "batch_tokens": 9728},
}  # fmt: skip


class StackModel(NeuralModel):
    """A subclass writes `make_mixer`, and sets `recurrent` if any of its mixers carries a state."""

    @dataclass(frozen=True)
    class Settings(NeuralModel.Settings):
        input_scale: float = 12.0
        layers: int = 2
        expansion: float = 2.0  # width of each block's network, in model widths
        network: Literal["squared-relu", "swiglu"] = "squared-relu"  # SwiGLU is narrowed to as many parameters
        norm: Literal["layer", "rms"] = "layer"
        positions: Literal["none", "learned"] = "none"
        stride: int = 0  # new tokens in each scoring window; 0 for half a window

        def __post_init__(self) -> None:
            super().__post_init__()
            self.require_positive("layers", "expansion")
            require(0 <= self.stride <= self.window, f"stride is {self.stride}; give at most window, {self.window}.")

    settings: Settings

    def __init__(self, vocab_size: int, **settings: Any) -> None:
        super().__init__(vocab_size, **settings)
        width, window, narrowed = self.settings.width, self.settings.window, self.embedding_size != self.settings.width
        self.widen = nn.Linear(self.embedding_size, width, bias=False) if narrowed else nn.Identity()
        self.places = nn.Embedding(window, width) if self.settings.positions == "learned" else None
        if self.places is not None:
            nn.init.normal_(self.places.weight, std=0.2)
        self.blocks: Any = nn.ModuleList(self.make_block(depth) for depth in range(self.settings.layers))
        self.norm = _norm(self.settings)
        self.narrow = nn.Linear(width, self.embedding_size, bias=False) if narrowed else nn.Identity()
        require(
            self.places is None or not self.recurrent,
            "Learned positions would restart in each chunk, while the state goes on. Leave `positions` as it was.",
        )

    def make_mixer(self, depth: int) -> nn.Module:
        """The layer of this block that maps [batch, time, width] to the same shape, reading no later position.

        One that carries a state has `state_size`, its number of tensors. It takes (x, state), and returns both.
        """
        raise NotImplementedError

    def make_block(self, depth: int) -> "Block":
        return Block(self.settings, mixer=self.make_mixer(depth))

    @property
    def context_window(self) -> ContextWindow:
        window = self.settings.window
        if self.recurrent:
            return ContextWindow(window, recurrent=True)
        return ContextWindow(window, overlap=window - (self.settings.stride or max(1, window // 2)))

    def body(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        x = self.widen(x).float()
        if self.places is not None:
            x = x + self.places.weight[: x.shape[1]]
        carried: list[Tensor] = []
        for block in self.blocks:
            x, after = block(x, state[len(carried) : len(carried) + block.state_size] if state else None)
            carried += after or ()
        return self.narrow(self.norm(x)), tuple(carried) or None


class Block(nn.Module):
    """`mixing` is one module named `mixer`, or the layers that a subclass's own `mix` uses."""

    mixer: nn.Module

    def __init__(self, settings: StackModel.Settings, **mixing: nn.Module) -> None:
        super().__init__()
        self.rate, self.gated = settings.dropout, settings.network == "swiglu"
        width = settings.width
        inner = max(1, round(width * settings.expansion * (2 / 3 if self.gated else 1)))
        self.state_size: int = getattr(mixing.get("mixer"), "state_size", 0)
        self.attention_norm, self.network_norm = _norm(settings), _norm(settings)
        for name, layer in mixing.items():
            self.add_module(name, layer)
        self.up = nn.Linear(width, 2 * inner if self.gated else inner, bias=False)
        self.down = nn.Linear(inner, width, bias=False)
        nn.init.zeros_(self.down.weight)

    def mix(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        return self.mixer(x, state) if self.state_size else (self.mixer(x), None)

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        mixed, state = self.mix(self.attention_norm(x), state)
        x = x + dropout(mixed, self.rate, self.training)
        inner = self._activate(self.up(self.network_norm(x)))
        return x + dropout(self.down(inner), self.rate, self.training), state

    def _activate(self, inner: Tensor) -> Tensor:
        if self.gated:
            gate, value = inner.chunk(2, dim=-1)
            return functional.silu(gate) * value
        inner = functional.relu(inner)
        return inner * inner


def _norm(settings: StackModel.Settings) -> nn.Module:
    return nn.RMSNorm(settings.width, eps=1e-5) if settings.norm == "rms" else nn.LayerNorm(settings.width)
