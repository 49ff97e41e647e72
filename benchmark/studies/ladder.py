"""Trains models at each size of a ladder, and carries the learning rate up from one size to the next."""

from collections.abc import Sequence
from typing import Any

from benchmark.allowances import RUNG_SCALES
from benchmark.errors import UsageError
from benchmark.planning.cell import ModelSpec
from benchmark.planning.presets import best_settings
from benchmark.records.record import Record
from benchmark.studies.experiment import Experiment


def require_sizable(spec: ModelSpec) -> None:
    from benchmark.registry.loading import load_class  # imports torch

    if spec.kind != "neural" or spec.control or spec.overrides.get("epochs"):
        raise UsageError(f"{spec.name} cannot be on a ladder, which takes neural models that train on the budget.")
    width = load_class(spec.source).width_setting
    if not width:
        raise UsageError(f"A ladder cannot resize {spec.name}. Give it an argument named `width`.")
    if width in spec.overrides:
        raise UsageError(f"A ladder sets {spec.model}.{width} itself. Leave that setting out.")


def run_ladder(
    experiment: Experiment, specs: Sequence[ModelSpec], seeds: int = 1, starts: Sequence[dict[str, Any]] = ()
) -> tuple[list[Record], bool]:
    """The records, and False if time ran out. `starts` has settings for each model, such as those it was tuned to."""
    settings = {spec.name: dict(start) for spec, start in zip(specs, starts or [{}] * len(specs), strict=True)}
    records = []
    for rung in RUNG_SCALES:
        outcome = experiment.run([(spec.at_rung(rung, settings[spec.name]), seeds) for spec in specs])
        records += outcome.records
        if outcome.unfinished:
            return records, False
        for record in outcome.records:
            settings[record.name] |= best_settings(record.tuning)
    return records, True
