"""`run`: the main job."""

import argparse
import math
import time

from benchmark.board.store import Store
from benchmark.board.tracking.sync import publish
from benchmark.budgets import BUDGETS
from benchmark.cli import options
from benchmark.common.formatting import counted
from benchmark.datamodules.corpora import WITHOUT_STANDARD_SPLIT
from benchmark.errors import UsageError
from benchmark.planning.model_specs import choose_specs
from benchmark.planning.plan import Grid, make_plan
from benchmark.scheduling.runner import run_plan
from benchmark.scheduling.scheduler import Limits


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--all", action="store_true", help="every model on every dataset; names narrow it, plug-ins join it"
    )
    add_grid(parser)
    options.add_budget(parser)
    options.add_out(parser)
    add_published_baselines(parser)
    parser.add_argument("--require-all", action="store_true", help="exit 1 if a dataset is unavailable")


def add_grid(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        action="append",
        default=[],
        help="a name, [layer:]FILE.py:Class, scratch:TYPE or hf:OWNER/NAME; repeats",
    )
    parser.add_argument("--dataset", action="append", default=[], help="a name, a path or hf:OWNER/NAME; repeats")
    options.add_settings(parser)
    parser.add_argument(
        "--config", action="append", default=[], metavar="FILE", help="named rows: TOML, or a shipped name"
    )
    parser.add_argument("--mix", action="append", default=[], metavar="A+B", help="interpolate rows, as a new row")
    parser.add_argument("--seeds", type=options.positive, default=1, metavar="N", help="runs of each neural model")
    parser.add_argument(
        "--tune", type=_tuning, default=0, metavar="search|N", help="search for the best settings, or try N at random"
    )
    add_run_options(parser)


def _tuning(text: str) -> int | str:
    return text if text == "search" else options.positive(text)


def add_published_baselines(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--published-baselines", action="store_true", help="take shipped results where their keys match"
    )


def add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--context", choices=options.CONTEXTS, default="document", help="stream carries it across documents"
    )
    parser.add_argument(
        "--max-time", type=options.seconds, metavar="TIME", help="then stop, leaving the rest for later"
    )
    options.add_wandb(parser)
    options.add_data(parser)
    options.add_execution(parser)


def grid_of(args: argparse.Namespace) -> Grid:
    if not args.all and not ((args.model or args.config or args.mix) and args.dataset):
        raise UsageError("Say what to run: --all, or both --model and --dataset. `list` shows the names.")
    datasets = list(dict.fromkeys(args.dataset or BUDGETS[args.budget].datasets))
    if args.split == "standard" and not args.dataset:
        for name in [name for name in datasets if name in WITHOUT_STANDARD_SPLIT]:
            datasets.remove(name)
            print(f"{name} has no standard split, and is left out.")
    return Grid(
        choose_specs(args.all, args.model, args.config, args.set, args.tune, args.out),
        options.data_requests(args, datasets),
        args.budget,
        args.context,
        args.seeds,
        args.mix,
        skip_unavailable=args.all,
        command=args.command_line,
    )


def limits_of(args: argparse.Namespace) -> Limits:
    return Limits(time.monotonic() + (args.max_time or math.inf), args.timeout, args.checkpoint_every)


def main(args: argparse.Namespace) -> int:
    limits = limits_of(args)
    plan = make_plan(grid_of(args), Store(args.out))
    outcome = run_plan(plan, args.out, lambda: options.make_executor(args), limits, args.published_baselines)
    print(f"\n{outcome.board.summary}")
    if not all(record.baseline for record in outcome.records):
        from benchmark.board.views.comparison import run_verdicts  # SciPy is slow to import

        for line in run_verdicts(outcome.records, Store(args.out).load()):
            print(line)
    if outcome.unfinished:
        print(f"Time is up, with {counted(len(outcome.unfinished), 'cells')} left. The same command goes on from here.")
    print(f"The board: {outcome.board.markdown_path}", flush=True)
    if message := publish(args.out, args.wandb):
        print(message)
    return int(bool(outcome.failures or (plan.blocked and (args.require_all or not plan.cells))))
