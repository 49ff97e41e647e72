"""minGRU (Feng et al., 2024): a GRU whose gate reads only the input, so that all positions run at once."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from benchmark.models.base.language_model import State
from benchmark.models.base.stack import STACK_PRESETS, StackModel
from benchmark.models.layers.short_conv import ShortConv


class MinGRU(StackModel):
    """The minimal gated recurrence, in the Transformer's stack.

    Takes `vocab_size`, the settings of `StackModel`, and `value_share`, `conv`.
    """

    name = "mingru"
    recurrent = True
    presets = STACK_PRESETS

    @dataclass(frozen=True)
    class Settings(StackModel.Settings):
        value_share: float = 4 / 3  # the state's size in model widths; this gives as many parameters as attention has
        conv: int = 4

        def __post_init__(self) -> None:
            super().__post_init__()
            self.require_positive("value_share", "conv")

    settings: Settings

    def make_mixer(self, depth: int) -> nn.Module:
        return GatedRecurrence(self.settings)


class GatedRecurrence(nn.Module):
    state_size = 2

    def __init__(self, settings: MinGRU.Settings) -> None:
        super().__init__()
        width, inner = settings.width, max(1, round(settings.width * settings.value_share))
        self.conv = ShortConv(width, settings.conv)
        self.gate, self.candidate = nn.Linear(width, inner, bias=False), nn.Linear(width, inner, bias=False)
        self.merge = nn.Linear(inner, width, bias=False)
        nn.init.zeros_(self.merge.weight)

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        before, hidden = state or (None, None)
        mixed, before = self.conv(x, before)
        x = x + mixed
        gate, candidate = self.gate(x).float().sigmoid(), self.candidate(x).float()
        positive = candidate.relu() + candidate.clamp(max=0).sigmoid()
        hiddens = parallel_scan(1 - gate, gate * positive, hidden)
        return self.merge(hiddens), (before, hiddens[:, -1])


def parallel_scan(keep: Tensor, write: Tensor, start: Tensor | None = None) -> Tensor:
    """Every h of `h = keep * h + write`, along [batch, time, size], in log2(time) rounds."""
    if write.shape[1] == 1:
        return write if start is None else write + keep * start[:, None]
    if write.shape[1] % 2:
        head = parallel_scan(keep[:, :1], write[:, :1], start)
        return torch.cat([head, parallel_scan(keep[:, 1:], write[:, 1:], head[:, 0])], dim=1)
    # Two steps make one step of a sequence half as long. Its results are the second of each pair.
    keep_first, keep_second = keep.unflatten(1, (-1, 2)).unbind(2)
    write_first, write_second = write.unflatten(1, (-1, 2)).unbind(2)
    second = parallel_scan(keep_first * keep_second, write_second + keep_second * write_first, start)
    opening = torch.zeros_like(second[:, :1]) if start is None else start[:, None]
    first = write_first + keep_first * torch.cat([opening, second[:, :-1]], dim=1)
    return torch.stack([first, second], dim=2).flatten(1, 2)
