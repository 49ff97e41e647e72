"""Builds a model, and finds the width at which it meets a budget."""

import contextlib
import functools
import math
from collections.abc import Mapping
from typing import Any

import pytorch_lightning as pl
import torch

from benchmark.budgets import Budget
from benchmark.common.paths import PACKAGE
from benchmark.datamodules.storage.prepared import Prepared
from benchmark.models.base.constructor import without_side_effects
from benchmark.models.base.language_model import LanguageModel
from benchmark.models.base.layer_adapter import LayerAdapter
from benchmark.models.base.neural import NeuralModel
from benchmark.models.base.trainable import TrainableModel
from benchmark.models.layers.softmax import build_softmax

_SAFE_WIDTH_STEP = 16
_MOST_REFUSED_WIDTHS = 32  # in a row
# One width cannot meet both counts. It meets that without embeddings, while the total stays within these shares.
_TOTAL_RANGE = (0.6, 1.15)


def parameter_targets(budget: Budget, data: Prepared) -> tuple[int, int]:
    """All parameters, and those outside the embeddings."""
    body, width = budget.size_on(data.train.words)
    sampled = "negatives" in TrainableModel.shared_presets.get(budget.presets, {})
    with torch.device("meta"):
        tables = build_softmax("auto", data.vocab_size, width, tied=True, sampled=sampled)
    return sum(param.numel() for param in tables.parameters()) + body, body


def fitted_width(
    model_class: type[LanguageModel], settings: dict[str, Any], budget: Budget, data: Prepared
) -> int | None:
    fit = functools.partial(_fit_width, model_class, settings, data.vocab_size, parameter_targets(budget, data))
    width, name = fit(budget.width_step), model_class.width_setting
    if width and width % _SAFE_WIDTH_STEP and _body_fails(model_class, settings | {name: width}, data.vocab_size):
        return fit(_SAFE_WIDTH_STEP)
    return width


def build_model(
    model_class: type[LanguageModel], settings: Mapping[str, Any], data: Prepared, seed: int
) -> LanguageModel:
    pl.seed_everything(seed, verbose=False)
    model = model_class(data.vocab_size, **settings)
    if isinstance(model, TrainableModel):
        model.load_state_dict(model.state_dict())  # makes every tensor writable, and fails now if it would later
        model.start_from(data.unigram_counts, data.tokenizer.pieces)
    return model


def log_excess(counts: tuple[int, int], targets: tuple[int, int]) -> float:
    """The log of how many times too large a model with these parameter counts is; below zero if it is too small."""
    total, body = (math.log(max(1, count) / target) for count, target in zip(counts, targets, strict=True))
    least, most = map(math.log, _TOTAL_RANGE)
    return min(max(body, total - most), total - least)


def _fit_width(
    model_class: type[LanguageModel], settings: Mapping[str, Any], vocab_size: int, targets: tuple[int, int], step: int
) -> int | None:
    """The width that comes nearest the targets. None if the model refuses every width that is tried."""

    @functools.cache
    def count(steps: int) -> tuple[int, int] | None:
        arguments = {**settings, model_class.width_setting: steps * step}
        for device in ("meta", "cpu"):  # the second for a model that reads its tensors' values
            with contextlib.suppress(Exception), without_side_effects(), torch.device(device):
                return model_class(vocab_size, **arguments).parameter_counts()
        return None

    excess: dict[int, float] = {}

    def is_too_small(steps: int) -> bool:
        """Asks the next width that the model takes, such as one that its heads divide."""
        for taken in range(steps, steps + _MOST_REFUSED_WIDTHS):
            if counts := count(taken):
                excess[taken] = log_excess(counts, targets)
                return excess[taken] < 0
        return False

    low, high = 0, 1
    while is_too_small(high) and high * step < 2**14:
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if is_too_small(middle) else (low, middle)
    return step * min(sorted(excess), key=lambda steps: abs(excess[steps])) if excess else None


def _body_fails(model_class: type[LanguageModel], settings: Mapping[str, Any], vocab_size: int) -> bool:
    """A user's `body` may need a width that its heads divide, and not say so. The adapters run as they are built."""
    is_ours = issubclass(model_class, LayerAdapter) or model_class.__module__.startswith(f"{PACKAGE}.")
    if is_ours or not issubclass(model_class, NeuralModel):
        return False
    with contextlib.suppress(Exception), without_side_effects(), torch.no_grad():
        model = model_class(vocab_size, **settings).eval()
        model(torch.zeros(1, model.context_window.window, dtype=torch.int64))
        return False
    return True
