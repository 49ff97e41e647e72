"""The settings that a cell's model is built with. `check`, the plan and the worker all take them from here."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from benchmark.budgets import BUDGETS, LARGE_CORPUS, Budget
from benchmark.datamodules.storage.prepared import Prepared
from benchmark.models.base.constructor import DEPTH
from benchmark.models.base.language_model import LanguageModel
from benchmark.models.base.trainable import TrainableModel
from benchmark.models.transformer import Transformer
from benchmark.planning.cell import Cell
from benchmark.planning.presets import tuned_settings
from benchmark.records.record import TUNED_SETTINGS
from benchmark.registry.builtin import built_ins
from benchmark.training.build import fails_to_run, fitted_width, parameter_counts

_SMALL_CHANGE = 1.05  # in parameters outside the embeddings
_LEAST_ROWS = 4  # in a batch


def resolve_settings(model_class: type[LanguageModel], cell: Cell, data: Prepared) -> dict[str, Any]:
    """From the weakest to the strongest: the budget's presets, a baseline's tuned settings, and the task's own."""
    _, inherited = inherited_settings(model_class, cell, data)
    tuned = {name: value for name, value in inherited.items() if value is not None}
    return sized_settings(model_class, _shared_rows(model_class, cell, data) | _chosen(cell), cell.budget, data, tuned)


def _shared_rows(model_class: type[LanguageModel], cell: Cell, data: Prepared) -> dict[str, int]:
    """Under the `window` context, every neural model takes the Transformer's window and batch."""
    if cell.place.context != "window" or not issubclass(model_class, TrainableModel):
        return {}
    theirs = dataclasses.asdict(Transformer.Settings()) | _starting_settings(Transformer, cell.budget, data)
    shared = {"row_length": theirs["window"], "batch_tokens": theirs["batch_tokens"]}
    if model_class.takes_budgets_window and "window" in model_class.Settings.__dataclass_fields__:
        shared["window"] = shared["row_length"] = _chosen(cell).get("window", theirs["window"])
    return shared


def sized_settings(
    model_class: type[LanguageModel],
    chosen: Mapping[str, Any],
    budget: Budget,
    data: Prepared,
    tuned: Mapping[str, Any] = {},
) -> dict[str, Any]:
    """With the width that meets the budget, unless that is a recipe."""
    settings, name = _starting_settings(model_class, budget, data, tuned) | dict(chosen), model_class.width_setting
    is_free = name and name not in settings and not budget.is_recipe
    if is_free and (width := fitted_width(model_class, settings, budget, data)):
        settings[name] = _shared_width(model_class, chosen, width, budget, data) or width
    return settings


def _starting_settings(
    model_class: type[LanguageModel], budget: Budget, data: Prepared, tuned: Mapping[str, Any] = {}
) -> dict[str, Any]:
    """The presets, carried to the budget's size."""
    parent = parent_of(model_class)
    settings = (_presets(parent, budget, data) if parent else {}) | _presets(model_class, budget, data) | dict(tuned)
    if not issubclass(model_class, TrainableModel):
        return settings
    whole = dataclasses.asdict(model_class.Settings()) | settings
    if budget.size_ratio != 1:
        named = BUDGETS[budget.presets]  # whose presets for a large corpus are of a larger model
        ratio = budget.size_ratio * named.parameters / named.size_on(data.train.words)[0]
        settings["lr"] = float(f"{whole['lr'] * ratio**-0.25:.2g}")
        # A plain module keeps a depth of its own, unless it takes the baseline's.
        for name in filter(DEPTH.fullmatch, whole if parent else list(settings)):
            layers = whole[name] * ratio ** (1 / 3)
            settings[name] = max(2, 2 * round(layers / 2)) if whole[name] > 1 else max(1, round(layers))
    if budget.window and model_class.takes_budgets_window:
        settings["window"] = budget.window
    if budget.window or budget.batch_ratio != 1:
        settings["batch_tokens"] = max(whole["batch_tokens"] * budget.batch_ratio, _LEAST_ROWS * budget.window)
    return settings


def _shared_width(
    model_class: type[LanguageModel], chosen: Mapping[str, Any], width: int, budget: Budget, data: Prepared
) -> int | None:
    """The width of the model without the settings and parts that change its size little, so that variants share it."""
    name, plain_class = model_class.width_setting, getattr(model_class, "without_parts", model_class)

    def whole(kind: type[LanguageModel], settings: Mapping[str, Any], width: int) -> dict[str, Any]:
        return _starting_settings(kind, budget, data) | {**settings, name: width}

    def size(kind: type[LanguageModel], settings: Mapping[str, Any], width: int) -> float:
        counts = parameter_counts(kind, whole(kind, settings, width), data.vocab_size)
        return counts[1] if counts else math.nan

    def is_near(kind: type[LanguageModel], settings: Mapping[str, Any], width: int) -> bool:
        ratio = (size(kind, settings, width) or 1) / (size(model_class, chosen, width) or 1)
        return 1 / _SMALL_CHANGE <= ratio <= _SMALL_CHANGE

    kind, kept = model_class, {key: value for key, value in chosen.items() if key not in TUNED_SETTINGS}
    if not kept and plain_class is model_class:
        return None
    for key in list(kept):
        if is_near(kind, without := {other: kept[other] for other in kept if other != key}, width):
            kept = without
    plain = {key: value for key, value in kept.items() if key in plain_class.Settings.__dataclass_fields__}
    if is_near(plain_class, plain, width):
        kind, kept = plain_class, plain
    if size(kind, kept, width) == size(model_class, chosen, width):
        return None
    shared = fitted_width(kind, _starting_settings(kind, budget, data) | kept, budget, data)
    if not shared or not is_near(kind, kept, shared):
        return None
    return None if fails_to_run(model_class, whole(model_class, chosen, shared), data.vocab_size) else shared


def _chosen(cell: Cell) -> dict[str, Any]:
    return getattr(cell.task, "start", {}) | cell.task.overrides


def inherited_settings(model_class: type[LanguageModel], cell: Cell, data: Prepared) -> tuple[str, dict[str, Any]]:
    """The baseline whose shipped search the model starts from, and what it takes: None where that gives nothing."""
    own = _presets(model_class, cell.budget, data)
    if parent := parent_of(model_class):  # a subclass takes all that its own presets do not change
        baseline, theirs = parent.name, _presets(parent, cell.budget, data)
        taken = {name for name in parent.Settings.__dataclass_fields__ if own.get(name) in (None, theirs.get(name))}
    else:  # a layer or a module takes those that it has presets for
        baseline, taken = getattr(model_class, "presets_from", ""), set(own)
    tuned = tuned_settings(baseline, cell)
    names = [name for name in TUNED_SETTINGS if baseline and name in taken and name not in _chosen(cell)]
    return baseline, {name: tuned.get(name) for name in names}


def parent_of(model_class: type[LanguageModel]) -> type[LanguageModel] | None:
    """The built-in model that a class is, or is a subclass of."""
    classes = {(model.module, model.class_name) for model in built_ins().values()}
    return next((each for each in model_class.__mro__ if (each.__module__, each.__name__) in classes), None)


def _presets(model_class: type[LanguageModel], budget: Budget, data: Prepared) -> dict[str, Any]:
    large = model_class.presets.get(f"{budget.presets}-large", {}) if data.train.words >= LARGE_CORPUS else {}
    nearest = model_class.presets.get("quick", {}) if budget.presets == "study" else {}
    own = model_class.presets.get(budget.presets, nearest)
    return model_class.shared_presets.get(budget.presets, {}) | own | large
