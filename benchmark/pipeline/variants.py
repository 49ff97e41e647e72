"""Which model a task varies, and the width at which it matches another model."""

import dataclasses
import functools
import math
from typing import Any

from msgspec.structs import replace

from benchmark.common.source import MLP, NORM, OPTIMIZER
from benchmark.datamodules.storage.prepared import Prepared
from benchmark.errors import UsageError
from benchmark.models.layers.attention import Attention
from benchmark.pipeline.shape import flops_per_token, full_settings
from benchmark.planning.plan import Grid, make_cell
from benchmark.planning.tasks import Train, built_in_task
from benchmark.registry.loading import load_class
from benchmark.training.build import nearest_width


def varied_model(task: Train) -> Train:
    """The model without the task's settings and parts. One that is `transformer` but for one part varies that."""
    source = task.source
    if source.is_built_in:
        return built_in_task(source.name)
    mixer = getattr(load_class(source), "parts", {}).get("mixer")
    is_attention = mixer and isinstance(kind := mixer.constructor.function, type) and issubclass(kind, Attention)
    return (
        built_in_task("transformer")
        if is_attention or source.form in (MLP, NORM, OPTIMIZER)
        else Train(task.model, source)
    )


def is_plain(task: Train) -> bool:
    """Whether its settings only repeat the model's defaults."""
    defaults = load_class(task.source).Settings()
    return not task.match and all(getattr(defaults, name, None) == value for name, value in task.overrides.items())


class Matcher:
    """Gives a task that has a `match` its width, for a grid's budget and data."""

    def __init__(self, reference: Train | None = None) -> None:
        self.reference = reference
        self._widths: dict[Any, dict[str, int]] = {}

    def reference_of(self, task: Train) -> Train:
        if self.reference:
            return self.reference
        varied = varied_model(task)
        return built_in_task("transformer") if varied.runs_users_code or not task.is_variant else varied

    def __call__(self, task: Train, grid: Grid, data: Prepared) -> Train:
        key = task.name, grid.budget, data.digest
        if key not in self._widths:
            self._widths[key] = self._fit(task, dataclasses.replace(grid, fit_width=None), data)
        return replace(task, start=task.start | self._widths[key])

    def _fit(self, task: Train, grid: Grid, data: Prepared) -> dict[str, int]:
        reference, model_class = self.reference_of(task), load_class(task.source, task.parts)
        their_class, name = load_class(reference.source, reference.parts), model_class.width_setting
        for each, kind in ((task, model_class), (reference, their_class)):
            if not kind.width_setting:
                raise UsageError(f"--match {task.match} needs a width. Give {each.model} an argument named `width`.")
        theirs = full_settings(their_class, make_cell(reference, grid, data, 0, None), data)
        if task.match == "width":
            return {name: theirs[their_class.width_setting]}
        ours = full_settings(model_class, make_cell(task, grid, data, 0, None), data)
        target = flops_per_token(their_class, theirs, data)
        if not target:
            raise UsageError(f"The FLOPs of {reference.name} cannot be counted. Use `check` on it, or another --match.")

        @functools.cache
        def excess(width: int) -> float | None:
            flops = flops_per_token(model_class, ours | {name: width}, data)
            return math.log(flops / target) if flops else None

        if not (width := nearest_width(excess, grid.budget.width_step)):
            raise UsageError(f"The FLOPs of {task.name} cannot be counted. Use `check` on it, or another --match.")
        return {name: width}
