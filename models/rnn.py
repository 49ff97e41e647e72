"""The Elman baseline."""

from dataclasses import dataclass
from typing import Literal

from benchmark.models.recurrent import RecurrentModel


class ElmanRNN(RecurrentModel):
    """Elman's simple recurrent network."""

    name = "rnn"
    presets = {
        "smoke": {"lr": 0.02, "batch_tokens": 256},
        "quick": {"lr": 0.016, "weight_decay": 0.1},
        "quick-large": {"weight_decay": 0.03, "dropout": 0.0},
        "long": {"lr": 0.01, "weight_decay": 0.12, "dropout": 0.2, "softmax": "adaptive"},
        "long-large": {"weight_decay": 0.03, "dropout": 0.0},
        "full": {"lr": 0.004, "weight_decay": 0.15, "dropout": 0.5, "clip": 1.0},
        "full-large": {"weight_decay": 0.05, "dropout": 0.1, "batch_tokens": 8192},
    }

    @dataclass(frozen=True)
    class Settings(RecurrentModel.Settings):
        cell: Literal["elman", "lstm", "gru"] = "elman"
        matrix_lr_share: float = 0.4
