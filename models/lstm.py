"""The LSTM baseline."""

from benchmark.models.recurrent import RecurrentModel


class LSTM(RecurrentModel):
    """Stacked LSTM; with cell=gru, a GRU."""

    name = "lstm"
    presets = {
        "smoke": {"lr": 0.02, "batch_tokens": 256},
        "quick": {"lr": 0.02, "weight_decay": 0.05},
        "quick-large": {"weight_decay": 0.02, "dropout": 0.0},
        "long": {
            "lr": 0.015, "weight_decay": 0.06, "dropout": 0.2, "embedding_dropout": 0.05, "weight_dropout": 0.15,
            "softmax": "adaptive",
        },
        "long-large": {"weight_decay": 0.02, "dropout": 0.0, "embedding_dropout": 0.0, "weight_dropout": 0.0},
        # The tied 2 x 650 recipe of pytorch/examples.
        "full": {
            "layers": 2, "window": 35, "batch_tokens": 700, "dropout": 0.5, "init_range": 0.1, "optimizer": "sgd",
            "lr": 20.0, "clip": 0.25, "weight_decay": 0.0, "warmup": 0.0, "schedule": "plateau", "lr_factor": 0.25,
        },
        "full-large": {"layers": 4, "window": 70, "batch_tokens": 8960, "dropout": 0.1},
    }  # fmt: skip
