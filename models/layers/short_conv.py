"""A causal convolution over the last few positions, each channel by itself."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class ShortConv(nn.Module):
    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(channels, size).uniform_(-(size**-0.5), size**-0.5))

    def forward(self, x: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Takes [batch, time, channels]. The state is the `size - 1` inputs just before those."""
        channels, size = self.weight.shape
        if state is None:
            state = x.new_zeros(len(x), size - 1, channels)
        padded = torch.cat([state.to(x.dtype), x], dim=1)
        # As an image with the channels last, which needs no copy and has the fastest kernels.
        y = functional.conv2d(padded[:, None].permute(0, 3, 1, 2), self.weight[:, None, None], groups=channels)
        return y.permute(0, 2, 3, 1).squeeze(1), padded[:, x.shape[1] :]
