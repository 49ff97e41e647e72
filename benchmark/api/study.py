"""`study`: from a model to a verdict and a report."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec

from benchmark.api.check import check_model
from benchmark.api.models import Model, model_texts
from benchmark.api.options import RUNNING, Options, checked, command_line, listed
from benchmark.api.results import StudyResult
from benchmark.board import context as context_view
from benchmark.board import ladder as ladder_view
from benchmark.board.palette import Palette
from benchmark.board.text_table import Section
from benchmark.common.files import digest, file_stem
from benchmark.common.formatting import duration
from benchmark.errors import UsageError
from benchmark.planning.cell import ModelSpec
from benchmark.planning.model_specs import choose_specs
from benchmark.records.store import Store
from benchmark.registry.builtin import built_ins
from benchmark.scheduling.live_curves import following
from benchmark.scheduling.refresh import refresh_board
from benchmark.studies.findings import gather_findings
from benchmark.studies.ladder import require_sizable
from benchmark.studies.report import Findings, write_report
from benchmark.studies.rounds import Study
from benchmark.studies.sequential import sentence
from benchmark.tracking.runs import study_run

_LADDER_RUNS = 18  # for each model, in runs of the budget: four at each of the four sizes


def study(
    model: Model,
    dataset: str | Path = "sotu",
    *,
    against: Model | Sequence[Model] = (),
    margin: float = 2.0,
    ladder: bool = False,
    **flags: Any,
) -> StudyResult:
    """Checks, sizes and tunes a model, adds seeds until there is a verdict, and writes a report. A repeat resumes.

    Args:
        model: A name as `--model` takes it, a class, or a function that builds a module.
        against: The baselines; by default, the built-in model that is best on valid.
        margin: The change in perplexity, in percent, within which two models are equivalent.
        ladder: Whether to train each model at four sizes too.
        **flags: The other flags of `pplboard study`, such as `budget`, `out`, `wandb` and `max_time`.
    """
    options = Options.of(flags, RUNNING)
    margin = checked(margin, Annotated[float, msgspec.Meta(ge=0, lt=100)], "margin")
    names = model_texts([model, *listed(against)], options.folder)
    specs = _specs(names, options, ladder)
    asked = {"dataset": dataset, "against": names[1:], "margin": margin, "ladder": ladder}
    command = command_line("study", names[:1], asked | flags)
    experiment = options.experiment(os.fspath(dataset), command)
    running, data = Study(experiment, specs[0], specs[1:], margin), experiment.data
    if not running.has_begun():
        _check_and_estimate(running, options, ladder)

    place = [[spec.name for spec in specs], data.name, data.split, data.tokenizer_name, options.budget, options.context]
    name = f"{file_stem(specs[0].name, data.name)}_{digest([place, ladder])[:8]}"
    with options.tracker(experiment.grid.run_id, f"study/{name}") as tracker:
        with following(tracker):
            finished, findings = running.run(), Findings(running.decisions)
            if finished:
                print("", *map(sentence, running.decisions), "Now for the rest of the report.\n", sep="\n", flush=True)
                findings, finished = gather_findings(running, ladder)
        if not finished:
            findings.gaps.append("Time is up, so this is not complete. The same command goes on from here.")
        refresh_board(options.folder)
        comparisons, evidence = [decision.to_json() for decision in running.decisions], _evidence(findings)
        report, runs = None, []
        if running.decisions:
            palette = Palette(Store(options.folder).load_all())
            report, *pictures = write_report(options.folder / "studies" / name, findings, palette, command)
            runs = [study_run(tracker.group, report, pictures, {"comparisons": comparisons} | evidence)]
        if message := tracker.publish(runs):
            print(message)

    answers = [] if running.decisions else [f"The study of {specs[0].name} on {data.name} is unsettled."]
    answers += findings.answers()
    return StudyResult(
        rows=comparisons,
        model=specs[0].name,
        dataset=data.name,
        verdict=running.verdict,
        finished=finished,
        answers=answers,
        report=report,
        evidence=evidence,
        _shown=Section([*answers, findings.scores(), f"The report: {report}"] if report else [*answers]),
    )


def _specs(names: list[str], options: Options, ladder: bool) -> list[ModelSpec]:
    distinct = list(dict.fromkeys(names))
    specs = choose_specs(False, distinct, [], options.set, 0, options.folder)
    if any(spec.control for spec in specs):
        raise UsageError("A study adds the cache to both sides itself. Name the models without +cache or +dynamic.")
    if names[0] in names[1:] or len(specs) < len(distinct):
        raise UsageError("A model cannot be studied against itself. Name another with --against.")
    if len(specs) > len(distinct) or any(spec.kind == "pretrained" or spec.overrides.get("epochs") for spec in specs):
        raise UsageError("study takes models that train on the budget, and one value in each --set.")
    for spec in [specs[0], *(spec for spec in specs[1:] if spec.kind == "neural")] if ladder else []:
        require_sizable(spec)
    return specs


def _check_and_estimate(running: Study, options: Options, ladder: bool) -> None:
    import torch

    model, experiment = running.model, running.experiment
    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, threads // experiment.workers))  # a worker's share
    try:
        dry_run = check_model(model, experiment.data, options.budget, options.devices)
    finally:
        torch.set_num_threads(threads)
    if dry_run.adaptive and all(spec.source in built_ins() for spec in running.against):
        raise UsageError(
            f"{model.name} learns from the text that it scores, so it cannot be compared with the baselines. "
            "Name another adaptive model with --against, or use `run`."
        )
    extra = _LADDER_RUNS * (1 + max(1, len(running.against))) * ladder
    least, most = (runs + extra for runs in running.runs_left())
    cost = f"The study takes about {least} training runs, and up to {most} if the answer is close"
    if model.kind == "neural":  # counting says nothing of the baselines' pace
        seconds = dry_run.seconds / experiment.workers
        cost += f": {duration(least * seconds)} to {duration(most * seconds)} at this model's pace"
    print(f"{cost}. If it is stopped, the same command goes on.\n")


def _evidence(findings: Findings) -> dict[str, list[dict[str, Any]]]:
    ladders = ladder_view.to_json(findings.ladders) if findings.ladders else {}
    return {
        "with_cache": [decision.to_json() for decision in findings.cached if decision],
        "context": context_view.to_json(findings.context)["rows"] if findings.context else [],
        **{name: ladders.get(name, []) for name in ("rungs", "multipliers")},
    }
