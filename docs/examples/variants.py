"""Changes whose effect at scale is published. `make exam` studies them, and each shows how such a part is written."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmark import Attention, Transformer
from benchmark.models.gated_deltanet import DeltaRule
from benchmark.models.layers.block import Block
from benchmark.models.layers.short_conv import ShortConv


class ReLU(nn.Module):
    """mlp:variants.py:ReLU"""

    activation = staticmethod(functional.relu)

    def __init__(self, width: int) -> None:
        super().__init__()
        self.up_proj = nn.Linear(width, 2 * width, bias=False)
        self.down_proj = nn.Linear(2 * width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(self.activation(self.up_proj(x)))


class GELU(ReLU):
    activation = staticmethod(functional.gelu)


class SwiGLU(nn.Module):
    """Two thirds as wide as the others, which gives it as many parameters."""

    activation = staticmethod(functional.silu)

    def __init__(self, width: int) -> None:
        super().__init__()
        inner = round(4 * width / 3)
        self.up_proj = nn.Linear(width, 2 * inner, bias=False)
        self.down_proj = nn.Linear(inner, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.up_proj(x).chunk(2, dim=-1)
        return self.down_proj(self.activation(gate) * value)


class GEGLU(SwiGLU):
    activation = staticmethod(functional.gelu)


class OutputGate(Attention):
    """layer:variants.py:OutputGate, with one gate for each head."""

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.gate = nn.Linear(width, self.heads, bias=False)

    def output(self, y: Tensor, x: Tensor) -> Tensor:
        return self.out_proj(y * self.gate(x).sigmoid().repeat_interleave(self.head_size, dim=-1))


class QKNorm(Attention):
    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.query_norm, self.key_norm = nn.RMSNorm(self.head_size), nn.RMSNorm(self.head_size)

    def project(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        query, key, value = super().project(x)
        return self.query_norm(query), self.key_norm(key), value


class Placebo(Attention):
    """The baseline's attention with its weights drawn afresh. It changes the luck, and nothing else."""

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.redrawn_proj, self.qkv_proj = nn.Linear(width, self.qkv_proj.out_features, bias=False), None

    def project(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.redrawn_proj(x).unflatten(2, (3, self.heads, -1)).unbind(2)


class NoDecay(nn.Module):
    def __init__(self, heads: int) -> None:
        super().__init__()
        self.heads = heads

    def forward(self, x: Tensor) -> tuple[None, Tensor]:
        return None, x.new_zeros(len(x), self.heads, x.shape[1])


class DeltaNet(DeltaRule):
    """gated-deltanet[mixer=variants.py:DeltaNet,mixer.short_conv=false], since it has a convolution of its own."""

    def __init__(self, width: int) -> None:
        super().__init__(width, heads=2, key_share=0.5, value_share=1.0, conv=4, skip=True)
        self.decay = NoDecay(self.heads)


class ParallelBlock(Block):
    def forward(self, x: Tensor, state: None = None) -> tuple[Tensor, None]:
        y = self.mixer_norm(x)
        mixed, _ = self.mixer(y + self.conv(y)[0])
        return x + mixed + self.mlp(self.mlp_norm(x)), None


class Parallel(Transformer):
    """variants.py:Parallel. A change to the block itself is a subclass of the model."""

    def make_block(self, layer_idx: int) -> Block:
        return ParallelBlock(self.make_mixer(layer_idx), self.make_mlp(layer_idx), self.make_norm, self.make_conv())


class ReZeroBlock(Block):
    """No norms. Each branch starts at random, times a gain that starts at zero."""

    def __init__(self, mixer: nn.Module, mlp: nn.Module, conv: ShortConv) -> None:
        super().__init__(mixer, mlp, nn.Identity, conv)
        mixer.out_proj.reset_parameters()
        mlp.down_proj.reset_parameters()
        self.gain = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor, state: None = None) -> tuple[Tensor, None]:
        x = x + self.gain * self.mixer(x + self.conv(x)[0])[0]
        return x + self.gain * self.mlp(x), None


class ReZero(Transformer):
    def make_norm(self) -> nn.Module:
        return nn.Identity()

    def make_block(self, layer_idx: int) -> Block:
        return ReZeroBlock(self.make_mixer(layer_idx), self.make_mlp(layer_idx), self.make_conv())


class ValueMix(Attention):
    """Mixes its values with the first block's, by a learnt weight. `first` is a list that the blocks share."""

    def __init__(self, width: int, first: list[Tensor], is_first: bool) -> None:
        super().__init__(width)
        self.first, self.share = first, None if is_first else nn.Parameter(torch.tensor(0.5))

    def project(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        query, key, value = super().project(x)
        if self.share is None:
            self.first[:] = [value]
            return query, key, value
        return query, key, (1 - self.share) * value + self.share * self.first[0]


class ValueResidual(Transformer):
    def make_mixer(self, layer_idx: int) -> nn.Module:
        if layer_idx == 0:
            self.first_values: list[Tensor] = []
        return ValueMix(self.settings.width, self.first_values, is_first=layer_idx == 0)

    def body(self, x: Tensor, state: None) -> tuple[Tensor, None]:
        result = super().body(x, state)
        self.first_values.clear()
        return result
