"""The LSTM baseline."""

from .recurrent import RecurrentModel


class LSTM(RecurrentModel):
    """Stacked LSTM; with cell=gru, a GRU."""

    name = "lstm"
    presets = {}
