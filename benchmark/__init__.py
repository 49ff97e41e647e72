"""pplboard: a language-model benchmark harness. The names here are its whole Python interface."""

import importlib
from pathlib import Path
from typing import Any

# In a checkout, `models`, `datamodules` and `leaderboards` lie beside this package; a wheel has them inside it.
if not (Path(__file__).parent / "models").is_dir():
    __path__.append(str(Path(__file__).parent.parent))

# Imported on first use, since the command line must start without Lightning.
_EXPORTS = {
    "trained": ["load", "TrainedModel", "TextScore"],
    "errors": ["UsageError"],
    "models.neural": ["NeuralModel"],
    "models.feedforward": ["FeedForward"],
    "models.rnn": ["ElmanRNN"],
    "models.lstm": ["LSTM"],
    "models.transformer": ["Transformer"],
    "models.counts.unigram": ["Unigram"],
    "models.counts.mle": ["MLE"],
    "models.counts.interpolated": ["Interpolated"],
    "models.counts.katz": ["Katz"],
    "models.counts.kneser_ney": ["KneserNey"],
    "datamodules.corpus": ["Document"],
    "datamodules.errors": ["DataError", "SplitViolation"],
    "datamodules.module": [
        "CorpusDataModule",
        "PTBDataModule",
        "WikiText2DataModule",
        "WikiText103DataModule",
        "BillionWordSmallDataModule",
        "BillionWordDataModule",
        "SOTUDataModule",
    ],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
