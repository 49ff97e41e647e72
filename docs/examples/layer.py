"""A layer to take attention's place: run it as `--model layer:docs/examples/layer.py:ConvGate`."""

from torch import Tensor, nn


class ConvGate(nn.Module):
    def __init__(self, width: int, kernel: int = 4) -> None:
        super().__init__()
        self.conv, self.gate = nn.Conv1d(width, width, kernel, padding=kernel - 1), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x.mT).mT[:, : x.shape[1]] * self.gate(x).sigmoid()
