"""Trains models at each size of a ladder, and carries the learning rate up from one size to the next."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from benchmark.budgets import RUNG_SCALES
from benchmark.errors import UsageError
from benchmark.planning.presets import best_settings
from benchmark.planning.tasks import AnyTask, Train
from benchmark.records.record import Record
from benchmark.studies.experiment import Experiment


def require_sizable(task: AnyTask) -> Train:
    from benchmark.registry.loading import load_class  # imports torch

    if not isinstance(task, Train) or task.kind != "neural" or task.overrides.get("epochs"):
        raise UsageError(f"{task.name} cannot be on a ladder, which takes neural models that train on the budget.")
    width = load_class(task.source).width_setting
    if not width:
        raise UsageError(f"A ladder cannot resize {task.name}. Give it an argument named `width`.")
    if width in task.overrides:
        raise UsageError(f"A ladder sets {task.model}.{width} itself. Leave that setting out.")
    return task


def run_ladder(experiment: Experiment, tasks: Sequence[Train], seeds: int = 1) -> tuple[list[Record], bool]:
    """The records, and False if time ran out. Each rung searches the learning rate alone."""
    by_name, records = {task.name: replace(task, tuning="lr") for task in tasks}, []
    for rung in RUNG_SCALES:
        grid = dataclasses.replace(experiment.grid, budget=experiment.grid.budget.at_rung(rung))
        scaled = dataclasses.replace(experiment, grid=grid, rounds=experiment.rounds + rung - 1)
        outcome = scaled.run([(task, seeds) for task in by_name.values()])
        records += outcome.records
        if outcome.unfinished:
            return records, False
        for record in outcome.records:
            by_name[record.name] = with_settings(by_name[record.name], best_settings(record.tuning))
    return records, True


def with_settings(task: Train, settings: dict[str, Any]) -> Train:
    """Under the same name."""
    return replace(task, overrides=task.overrides | settings)
