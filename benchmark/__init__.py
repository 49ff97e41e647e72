"""pplboard: a language-model benchmark harness. The names here are its whole Python interface."""

import importlib
from typing import Any

__version__ = "0.3.0"

# Imported on first use, since the command line must start without Lightning.
_EXPORTS = {
    "api.run": ["run", "leaderboard"],
    "api.check": ["check"],
    "api.compare": ["compare"],
    "api.study": ["study"],
    "api.context": ["context"],
    "api.ladder": ["ladder"],
    "api.recall": ["recall"],
    "api.models": ["layer", "mlp", "norm"],
    "api.results": [
        "Leaderboard", "CheckResult", "CompareResult", "StudyResult", "ContextResult", "LadderResult", "DryRunResult",
        "RecallResult",
    ],
    "pipeline.inference": ["load", "TrainedModel", "TextScore"],
    "errors": ["UsageError", "BoardError", "CellError", "Refused"],
    "models.base.neural": ["NeuralModel"],
    "models.layers.attention": ["Attention"],
    "models.feedforward": ["FeedForward"],
    "models.recurrent": ["ElmanRNN", "LSTM"],
    "models.transformer": ["Transformer"],
    "models.mamba2": ["Mamba2"],
    "models.gated_deltanet": ["GatedDeltaNet"],
    "models.mingru": ["MinGRU"],
    "models.hybrid": ["Hybrid"],
    "models.ngram.unigram": ["Unigram"],
    "models.ngram.mle": ["MLE"],
    "models.ngram.interpolated": ["Interpolated"],
    "models.ngram.katz": ["Katz"],
    "models.ngram.kneser_ney": ["KneserNey"],
    "datamodules.corpus": ["Document"],
    "datamodules.errors": ["DataError", "SplitViolation"],
    "datamodules.datamodule": [
        "CorpusDataModule", "PTBDataModule", "WikiText2DataModule", "WikiText103DataModule",
        "BillionWordSmallDataModule", "BillionWordDataModule", "SOTUDataModule",
    ],
}  # fmt: skip
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)
