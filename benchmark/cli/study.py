"""`study`: from a model to a verdict, in one command."""

import argparse
import contextlib
import json
import sys

from benchmark.board.stats.sequential import MOST_SEEDS, sentence
from benchmark.board.store import Store
from benchmark.board.tracking.sync import publish
from benchmark.cli import options, run
from benchmark.common.formatting import duration
from benchmark.errors import UsageError
from benchmark.hardware import choose_devices, cpu_threads
from benchmark.planning.model_specs import choose_specs
from benchmark.planning.plan import Grid, make_plan
from benchmark.registry.builtin import built_ins
from benchmark.scheduling.study import Study

_MOST_CPU_WORKERS = 4  # a search has three trials to run at once, and a round of seeds little more


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a name, FILE.py:Class, layer:FILE.py:Class or scratch:TYPE")
    parser.add_argument(
        "--against", action="append", default=[], metavar="MODEL", help="repeats (default: the best baseline on valid)"
    )
    parser.add_argument("--dataset", default="sotu", help="a name or a path (default: sotu)")
    parser.add_argument(
        "--margin", type=_percent, default=2.0, metavar="PERCENT", help="of perplexity, for `equivalent` (default: 2)"
    )
    parser.add_argument("--json", action="store_true", help="print the answer as JSON, and all else to stderr")
    options.add_settings(parser)
    options.add_budget(parser)
    options.add_out(parser)
    run.add_published_baselines(parser)
    run.add_run_options(parser)


def _percent(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (value := float(text.removesuffix("%"))) < 100:
            return value
    raise argparse.ArgumentTypeError(f"'{text}' is not a percentage from 0 to under 100")


def main(args: argparse.Namespace) -> int:
    with contextlib.redirect_stdout(sys.stderr):  # so that the answer is the first thing on stdout
        study = _make_study(args)
        if not study.has_begun():
            _check_and_estimate(study, args)
        finished = study.run()
    if args.json:
        comparisons = [decision.to_json() for decision in study.decisions]
        answer = {"model": study.model.name, "dataset": study.data.name, "verdict": study.verdict}
        print(json.dumps(answer | {"finished": finished, "comparisons": comparisons}, indent=1))
    else:
        print(_answer(study, finished), flush=True)
    if message := publish(args.out, args.wandb):
        print(message, file=sys.stderr)
    return 0


def _make_study(args: argparse.Namespace) -> Study:
    names = list(dict.fromkeys([args.model, *args.against]))
    specs = choose_specs(False, names, [], args.set, 0, args.out)
    if args.model in args.against or len(specs) < len(names):
        raise UsageError("A model cannot be studied against itself. Name another with --against.")
    if len(specs) > len(names) or any(spec.kind == "pretrained" or spec.overrides.get("epochs") for spec in specs):
        raise UsageError("study takes models that train on the budget, and one value in each --set.")
    request = options.data_request(args, args.dataset)
    grid = Grid([], [request], args.budget, args.context, command=args.command_line)
    [data] = make_plan(grid, Store(args.out)).data.values()
    workers = MOST_SEEDS  # on a cluster
    if args.executor == "local":
        devices = choose_devices(args.devices)
        if args.devices == "auto" and devices == ["cpu"]:  # small models gain more from workers than from threads
            devices *= min(cpu_threads(), _MOST_CPU_WORKERS)
            args.devices = ",".join(devices)
        workers = max(1, len(devices) // args.devices_per_cell)
    study = Study(specs[0], specs[1:], grid, data, args.out, lambda: options.make_executor(args), run.limits_of(args))
    study.workers, study.margin_percent, study.published_baselines = workers, args.margin, args.published_baselines
    return study


def _check_and_estimate(study: Study, args: argparse.Namespace) -> None:
    from benchmark.cli.check import check_model  # imports torch

    dry_run = check_model(study.model, study.data, args.budget, args.devices)
    if dry_run.adaptive and all(spec.source in built_ins() for spec in study.against):
        raise UsageError(
            f"{study.model.name} learns from the text that it scores, so it cannot be compared with the baselines. "
            "Name another adaptive model with --against, or use `run`."
        )
    least, most = study.runs_left()
    cost = f"The study takes about {least} training runs, and up to {most} if the answer is close"
    if study.model.kind == "neural":  # counting says nothing of the baselines' pace
        seconds = dry_run.seconds / (1 if "cpu" in args.devices else study.workers)  # the check had all the cores
        cost += f": {duration(least * seconds)} to {duration(most * seconds)} at this model's pace"
    print(f"{cost}. If it is stopped, the same command goes on.\n")


def _answer(study: Study, finished: bool) -> str:
    lines = [sentence(decision) for decision in study.decisions]
    if not finished:
        lines = lines or [f"The study of {study.model.name} on {study.data.name} is unsettled."]
        lines.append("Time is up. The same command goes on from here.")
    return "\n".join(["", *lines, "", f"The board: {study.out / 'leaderboard.md'}"])
