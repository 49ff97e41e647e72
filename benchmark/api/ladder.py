"""`ladder`: whether a win holds as the models grow."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmark.api.models import Model, model_texts
from benchmark.api.options import RUNNING, Options, Positive, checked, command_line, listed
from benchmark.api.results import LadderResult
from benchmark.board import ladder as view
from benchmark.board.palette import Palette
from benchmark.board.text_table import Section
from benchmark.common.files import digest, file_stem
from benchmark.errors import UsageError
from benchmark.planning.model_specs import choose_specs
from benchmark.records.record import Record
from benchmark.records.store import Store
from benchmark.scheduling.live_curves import following
from benchmark.scheduling.refresh import refresh_board
from benchmark.stats.ladder import gather_ladders
from benchmark.studies.ladder import require_sizable, run_ladder


def ladder(
    models: Model | Sequence[Model], dataset: str | Path = "sotu", *, seeds: int = 1, **flags: Any
) -> LadderResult:
    """Trains each model at four sizes, and finds the compute that the others need to match the first.

    Args:
        models: Names as `--model` takes them, classes, or functions that build a module.
        **flags: The other flags of `pplboard ladder`, such as `budget`, `out` and `wandb`.
    """
    options, seeds = Options.of(flags, RUNNING), checked(seeds, Positive, "seeds")
    names = model_texts(listed(models), options.folder)
    if not (specs := choose_specs(False, names, [], options.set, 0, options.folder)):
        raise UsageError("ladder takes one or more models.")
    for spec in specs:
        require_sizable(spec)
    command = command_line("ladder", names, {"dataset": dataset, "seeds": seeds if seeds > 1 else None} | flags)
    experiment = options.experiment(os.fspath(dataset), command, len(specs) * seeds)
    with options.tracker(experiment.grid.run_id) as tracker:
        with following(tracker):
            records, finished = run_ladder(experiment, specs, seeds)
        refresh_board(options.folder)
        result = _result(records, finished, options.folder)
        if message := tracker.publish():
            print(message)
    return result


def _result(records: list[Record], finished: bool, out: Path) -> LadderResult:
    ending: dict[str, Any] = {"failed": any(record.status != "ok" for record in records), "finished": finished}
    if not (found := gather_ladders(records)):
        return LadderResult(rows=[], multipliers=[], fits=[], remarks=[], figure=None, _shown=Section([]), **ending)
    if len(found) > 1:
        raise UsageError("A model that learns from the text that it scores can share a ladder only with another.")
    figure: Path | None = None
    if chart := view.chart(found[0], Palette(Store(out).load_all())):
        stem = file_stem("ladder", *(each.first.name for each in found[0].ladders))[:80]
        chart.save(figure := out / "comparisons" / f"{stem}_{digest(found[0].table.key)[:8]}.png")
    facts, shown = view.to_json(found[0]), Section([found[0].table.title, *view.section(found[0]).blocks])
    parts = {name: facts[name] for name in ("multipliers", "fits", "remarks")}
    return LadderResult(rows=facts["rungs"], figure=figure, _shown=shown, **parts, **ending)
