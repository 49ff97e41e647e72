"""`study`: from a model to a verdict and a report."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec

from benchmark.api.check import check_model
from benchmark.api.models import Model, model_texts
from benchmark.api.options import ExperimentOptions, option
from benchmark.api.results import StudyResult
from benchmark.board import context as context_view
from benchmark.board import ladder as ladder_view
from benchmark.board.palette import Palette
from benchmark.board.text_table import Section
from benchmark.common.files import digest, file_stem
from benchmark.common.formatting import duration
from benchmark.errors import UsageError
from benchmark.planning.tasks import Train
from benchmark.records.store import Store
from benchmark.scheduling.refresh import refresh_board
from benchmark.studies.findings import gather_findings
from benchmark.studies.ladder import require_sizable
from benchmark.studies.report import Findings, write_report
from benchmark.studies.rounds import Study
from benchmark.studies.sequential import FIRST_SEEDS, sentence
from benchmark.tracking.runs import study_run

_LADDER_RUNS = 18  # for each model, in runs of the budget: four at each of the four sizes


@dataclass(kw_only=True)
class StudyOptions(ExperimentOptions):
    against: list[Any] = option([], "a baseline (default: the best on valid)", "MODEL")
    margin: Annotated[float, msgspec.Meta(ge=0, lt=100)] = option(
        2.0, "the least difference that counts", "PERCENT", parse=lambda value: str(value).removesuffix("%")
    )
    ladder: bool = option(False, "also train each model at four sizes")


def study(model: Model, dataset: str | Path = "sotu", **flags: Any) -> StudyResult:
    """Checks, sizes and tunes a model, adds seeds until there is a verdict, and writes a report. A repeat resumes.

    Args:
        model: A name as `--model` takes it, a class, or a function that builds a module.
        **flags: The other flags of `pplboard study`, such as `against`, `margin`, `ladder`, `budget` and `out`.
    """
    options = StudyOptions.of(flags | {"dataset": dataset})
    typed, *options.against = model_texts([model, *options.against], options.folder)
    tasks, command = _tasks([typed, *options.against], options), options.command("study", typed)
    experiment = options.experiment(command)
    running, data = (
        Study(experiment, tasks[0], tasks[1:], options.margin, max(FIRST_SEEDS, options.seeds)),
        experiment.data,
    )
    if not running.has_begun():
        _check_and_estimate(running, options)

    place = [[task.name for task in tasks], data.name, data.split, data.tokenizer_name, options.budget, options.context]
    name = f"{file_stem(tasks[0].name, data.name)}_{digest([place, options.ladder])[:8]}"
    with options.tracked(experiment.grid.run_id, group := f"study/{name}") as runs:
        finished, findings = running.run(), Findings(running.decisions)
        if finished:
            print("", *map(sentence, running.decisions), "Now for the rest of the report.\n", sep="\n", flush=True)
            findings, finished = gather_findings(running, options.ladder)
        if not finished:
            findings.gaps.append("Time is up, so this is not complete. The same command goes on from here.")
        refresh_board(options.folder)
        comparisons, evidence = [decision.to_json() for decision in running.decisions], _evidence(findings)
        report = None
        if running.decisions:
            palette = Palette(Store(options.folder).load_all())
            report, *pictures = write_report(options.folder / "studies" / name, findings, palette, command)
            runs.append(study_run(group, report, pictures, {"comparisons": comparisons} | evidence))

    answers = [] if running.decisions else [f"The study of {tasks[0].name} on {data.name} is unsettled."]
    answers += findings.answers()
    return StudyResult(
        rows=comparisons,
        model=tasks[0].name,
        dataset=data.name,
        verdict=running.verdict,
        finished=finished,
        answers=answers,
        report=report,
        evidence=evidence,
        _shown=Section([*answers, findings.scores(), f"The report: {report}"] if report else [*answers]),
    )


def _tasks(names: list[str], options: StudyOptions) -> list[Train]:
    distinct = list(dict.fromkeys(names))
    chosen = options.tasks(distinct, out=options.folder)
    if any(task.inputs for task in chosen):
        raise UsageError("A study adds the cache to both sides itself. Name the models without +cache or +dynamic.")
    if names[0] in names[1:] or len(chosen) < len(distinct):
        raise UsageError("A model cannot be studied against itself. Name another with --against.")
    tasks = [task for task in chosen if isinstance(task, Train) and not task.overrides.get("epochs")]
    if not len(tasks) == len(chosen) == len(distinct):
        raise UsageError("study takes models that train on the budget, and one value in each --set.")
    for task in tasks if options.ladder else ():
        if task is tasks[0] or task.kind == "neural":
            require_sizable(task)
    return tasks


def _check_and_estimate(running: Study, options: StudyOptions) -> None:
    import torch

    model, experiment = running.model, running.experiment
    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, threads // experiment.workers))  # a worker's share
    try:
        dry_run = check_model(experiment.cells(model, 1)[0], experiment.data, options.devices)
    finally:
        torch.set_num_threads(threads)
    if dry_run.adaptive and not any(task.runs_users_code for task in running.against):
        raise UsageError(
            f"{model.name} learns from the text that it scores, so it cannot be compared with the baselines. "
            "Name another adaptive model with --against, or use `run`."
        )
    extra = _LADDER_RUNS * (1 + max(1, len(running.against))) * options.ladder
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
