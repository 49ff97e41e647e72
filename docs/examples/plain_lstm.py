"""The board's `lstm` as a plain module, with PyTorch's default initialisation."""

from torch import Tensor, nn

State = tuple[Tensor, Tensor]


class PlainLSTM(nn.Module):
    recurrent = True

    def __init__(self, vocab_size: int, width: int = 256, layers: int = 1, dropout: float = 0.1) -> None:
        super().__init__()
        self.embed, self.drop = nn.Embedding(vocab_size, width), nn.Dropout(dropout)
        self.lstm = nn.LSTM(width, width, layers, batch_first=True, dropout=dropout if layers > 1 else 0)
        self.head = nn.Linear(width, vocab_size)
        self.head.weight = self.embed.weight

    def forward(self, tokens: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        x, state = self.lstm(self.drop(self.embed(tokens)), state)
        return self.head(self.drop(x)), state
