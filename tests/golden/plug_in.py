"""The plain module whose traces stand for every plug-in."""

from torch import nn


class Plain(nn.Module):
    def __init__(self, vocab_size, width=32, dropout=0.1):
        super().__init__()
        self.embedding, self.dropout = nn.Embedding(vocab_size, width), nn.Dropout(dropout)
        self.gru, self.head = nn.GRU(width, width, batch_first=True), nn.Linear(width, vocab_size)

    def forward(self, tokens):
        return self.head(self.gru(self.dropout(self.embedding(tokens)))[0])
