"""The settings that a cell's model is built with. `check`, the plan and the worker all take them from here."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from benchmark.budgets import BUDGETS, LARGE_CORPUS, Budget
from benchmark.datamodules.storage.prepared import Prepared
from benchmark.models.base.constructor import DEPTH
from benchmark.models.base.language_model import LanguageModel
from benchmark.models.base.stack import StackModel
from benchmark.models.base.trainable import TrainableModel
from benchmark.models.transformer import Transformer
from benchmark.planning.cell import Cell
from benchmark.planning.presets import tuned_settings
from benchmark.records.record import TUNED_SETTINGS
from benchmark.registry.builtin import built_ins
from benchmark.training.build import fitted_sizes, log_excess, parameter_counts, parameter_targets
from benchmark.training.sizing import Baseline, at_baselines_total, at_baselines_width

_LEAST_ROWS = 4  # in a batch


def resolve_settings(model_class: type[LanguageModel], cell: Cell, data: Prepared) -> dict[str, Any]:
    """From the weakest to the strongest: the budget's presets, a baseline's tuned settings, and the task's own."""
    _, inherited = inherited_settings(model_class, cell, data)
    tuned = {name: value for name, value in inherited.items() if value is not None}
    return sized_settings(model_class, _shared_rows(model_class, cell, data) | _chosen(cell), cell.budget, data, tuned)


def for_short_run(settings: dict[str, Any], token_share: float) -> dict[str, Any]:
    """A shorter run does best at a higher rate: 1.4 times as high for an eighth of the default study's tokens."""
    return settings | {"lr": settings["lr"] * token_share ** (-1 / 6)} if token_share < 1 else settings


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
    """With the sizes that meet the budget, unless that is a recipe or the width is given."""
    settings, name = _starting_settings(model_class, budget, data, tuned) | dict(chosen), model_class.width_setting
    if not name or name in settings or budget.is_recipe:
        return settings
    is_stack, kind = issubclass(model_class, StackModel), _baseline_for(model_class, chosen, budget)
    if kind is None:
        excess = functools.partial(log_excess, targets=parameter_targets(budget, data))
        return settings | fitted_sizes(
            model_class, settings, data.vocab_size, budget.width_step, excess, lambda width: {name: width}
        )
    theirs = dataclasses.asdict(kind.Settings()) | sized_settings(kind, {}, budget, data)
    baseline = Baseline(theirs, *parameter_counts(kind, theirs, data.vocab_size) or (1, 1))
    ours, sizes = dataclasses.asdict(model_class.Settings()) | settings, None
    if is_stack:
        keeps_shape = all(ours[each] == theirs[each] for each in ("layers", "expansion")) and "expansion" not in chosen
        sizes = at_baselines_width(model_class, settings, baseline, data.vocab_size, mlp_is_free=keeps_shape)
    table_is_free = is_stack and not ours["embedding"]
    return settings | (
        sizes or at_baselines_total(model_class, settings, baseline, data.vocab_size, budget.width_step, table_is_free)
    )


def _baseline_for(model_class: type[LanguageModel], chosen: Mapping[str, Any], budget: Budget) -> Any:
    """The built-in model whose size it takes. None if it is fitted to the budget's own count."""
    parent = parent_of(model_class)
    is_plain = model_class is parent and not chosen
    if issubclass(model_class, StackModel) and not is_plain:
        return parent or Transformer
    return Transformer if budget.matches_transformer and model_class is not Transformer else None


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
        # A part keeps a depth of its own. So does a plain module, unless it takes the baseline's.
        for name in filter(DEPTH.fullmatch, parent.Settings.__dataclass_fields__ if parent else list(settings)):
            layers = whole[name] * ratio ** (1 / 3)
            settings[name] = max(2, 2 * round(layers / 2)) if whole[name] > 1 else max(1, round(layers))
    if budget.window and model_class.takes_budgets_window:
        settings["window"] = budget.window
    if budget.window or budget.batch_ratio != 1:
        settings["batch_tokens"] = max(whole["batch_tokens"] * budget.batch_ratio, _LEAST_ROWS * budget.window)
    return settings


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
