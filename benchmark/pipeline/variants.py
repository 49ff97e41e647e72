"""Which model a task varies, and the width at which it matches another model."""

import dataclasses
import functools
import math

from msgspec.structs import replace

from benchmark.datamodules.storage.prepared import Prepared
from benchmark.errors import UsageError
from benchmark.models.base.stack import StackModel
from benchmark.models.layers.attention import Attention
from benchmark.pipeline.shape import flops_per_token, full_settings
from benchmark.planning.cell import Cell
from benchmark.planning.plan import Grid, make_cell
from benchmark.planning.tasks import Train, built_in_task
from benchmark.registry.loading import load_class
from benchmark.training.build import nearest_width
from benchmark.training.settings import parent_of

_widths: dict[tuple[str, str], dict[str, int]] = {}  # a study plans its cells many times


def varied_model(task: Train) -> Train:
    """The model without the task's settings and parts. One that is a baseline but for one part varies that."""
    source = task.source
    if source.is_built_in:
        return built_in_task(source.name)
    model_class = load_class(source)
    parent = parent_of(model_class)
    if parent and issubclass(parent, StackModel) and getattr(model_class, "make_mixer", None) is parent.make_mixer:
        return built_in_task(parent.name)  # a change to its block, or to a part other than the mixer
    mixer = getattr(model_class, "parts", {}).get("mixer")
    is_attention = mixer and isinstance(kind := mixer.constructor.function, type) and issubclass(kind, Attention)
    return built_in_task("transformer") if is_attention else Train(task.model, source)


def is_plain(task: Train) -> bool:
    """Whether its settings only repeat the model's defaults."""
    defaults = load_class(task.source).Settings()
    return not task.match and all(getattr(defaults, name, None) == value for name, value in task.overrides.items())


def matched_width(task: Train, grid: Grid, data: Prepared) -> dict[str, int]:
    """The setting that gives a task the FLOPs or the width of the grid's reference, or of the model that it varies."""
    varied = varied_model(task)
    usual = varied if task.is_variant and not varied.runs_users_code else built_in_task("transformer")
    plain_grid = dataclasses.replace(grid, reference=None)
    ours, theirs = (
        make_cell(each, plain_grid, data, 0, None) for each in (replace(task, match=""), grid.reference or usual)
    )
    key = ours.version, theirs.version
    if key not in _widths:
        _widths[key] = _fit(task.match, ours, theirs, data)
    return _widths[key]


def _fit(match: str, ours: Cell, theirs: Cell, data: Prepared) -> dict[str, int]:
    model_class, their_class = (load_class(cell.task.source, cell.task.parts) for cell in (ours, theirs))
    for cell, kind in ((ours, model_class), (theirs, their_class)):
        if not kind.width_setting:
            raise UsageError(f"--match {match} needs a width. Give {cell.task.model} an argument named `width`.")
    name, their_settings = model_class.width_setting, full_settings(their_class, theirs, data)
    if match == "width":
        return {name: their_settings[their_class.width_setting]}
    # With a width given, as the row will have, no other size is fitted.
    assert isinstance(ours.task, Train)
    given = dataclasses.replace(ours, task=ours.task.starting_from({name: their_settings[their_class.width_setting]}))
    settings, target = full_settings(model_class, given, data), flops_per_token(their_class, their_settings, data)

    @functools.cache
    def excess(width: int) -> float | None:
        flops = flops_per_token(model_class, settings | {name: width}, data)
        return math.log(flops / target) if flops and target else None

    if not (width := target and nearest_width(excess, ours.budget.width_step)):
        uncounted = (ours if target else theirs).task.name
        raise UsageError(f"The FLOPs of {uncounted} cannot be counted. Use `check` on it, or another --match.")
    return {name: int(width)}
