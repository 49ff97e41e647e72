"""The settings that a cell's model is built with. `check`, the plan and the worker all take them from here."""

from collections.abc import Mapping
from typing import Any

from benchmark.budgets import LARGE_CORPUS, Budget
from benchmark.datamodules.storage.prepared import Prepared
from benchmark.models.base.language_model import LanguageModel
from benchmark.planning.cell import Cell
from benchmark.planning.presets import tuned_settings
from benchmark.records.record import TUNED_SETTINGS
from benchmark.registry.builtin import built_ins
from benchmark.training.build import fitted_width


def resolve_settings(model_class: type[LanguageModel], cell: Cell, data: Prepared) -> dict[str, Any]:
    """From the weakest to the strongest: the budget's presets, a baseline's tuned settings, and the user's own."""
    _, inherited = inherited_settings(model_class, cell, data)
    tuned = {name: value for name, value in inherited.items() if value is not None}
    return sized_settings(model_class, tuned | cell.task.overrides, cell.budget, data)


def sized_settings(
    model_class: type[LanguageModel], chosen: Mapping[str, Any], budget: Budget, data: Prepared
) -> dict[str, Any]:
    """The presets under `chosen`, with the width that meets the budget. A recipe has neither."""
    parent = _parent(model_class)
    settings = (_presets(parent, budget, data) if parent else {}) | _presets(model_class, budget, data) | dict(chosen)
    name = model_class.width_setting
    if name and name not in settings and not budget.is_recipe:
        settings |= {name: width} if (width := fitted_width(model_class, settings, budget, data)) else {}
    return settings


def inherited_settings(model_class: type[LanguageModel], cell: Cell, data: Prepared) -> tuple[str, dict[str, Any]]:
    """The baseline whose shipped search the model starts from, and what it takes: None where that gives nothing."""
    own = _presets(model_class, cell.budget, data)
    if parent := _parent(model_class):  # a subclass takes all that its own presets do not change
        baseline, theirs = parent.name, _presets(parent, cell.budget, data)
        taken = {name for name in parent.Settings.__dataclass_fields__ if own.get(name) in (None, theirs.get(name))}
    else:  # a layer or a module takes those that it has presets for
        baseline, taken = getattr(model_class, "presets_from", ""), set(own)
    tuned = tuned_settings(baseline, cell)
    names = [name for name in TUNED_SETTINGS if baseline and name in taken and name not in cell.task.overrides]
    return baseline, {name: tuned.get(name) for name in names}


def _parent(model_class: type[LanguageModel]) -> type[LanguageModel] | None:
    """The built-in model that a class is, or is a subclass of."""
    classes = {(model.module, model.class_name) for model in built_ins().values()}
    return next((each for each in model_class.__mro__ if (each.__module__, each.__name__) in classes), None)


def _presets(model_class: type[LanguageModel], budget: Budget, data: Prepared) -> dict[str, Any]:
    large = model_class.presets.get(f"{budget.presets}-large", {}) if data.train.words >= LARGE_CORPUS else {}
    return model_class.shared_presets.get(budget.presets, {}) | model_class.presets.get(budget.presets, {}) | large
