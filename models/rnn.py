"""The Elman baseline."""

from dataclasses import dataclass
from typing import Literal

from .recurrent import RecurrentModel


class ElmanRNN(RecurrentModel):
    """Elman's simple recurrent network."""

    name = "rnn"
    presets = {}

    @dataclass(frozen=True)
    class Settings(RecurrentModel.Settings):
        cell: Literal["elman", "lstm", "gru"] = "elman"
