"""Two plug-ins for `make gpu-check`: one that the probes must accept, and one that they must refuse."""

from torch import Tensor, nn


class Causal(nn.Module):
    def __init__(self, vocab_size: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocab_size, 64)
        self.gru = nn.GRU(64, 64, batch_first=True)
        self.out = nn.Linear(64, vocab_size)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.out(self.gru(self.embed(tokens))[0])


class SeesTheFuture(Causal):
    def forward(self, tokens: Tensor) -> Tensor:
        return super().forward(tokens.roll(-1, dims=1))
