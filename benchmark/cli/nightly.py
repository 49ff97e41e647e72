"""`nightly`: all that the scheduled workflow does."""

import argparse
from contextlib import nullcontext
from pathlib import Path

from filelock import Timeout

from benchmark.allowances import BUDGETS
from benchmark.cli import options, run
from benchmark.common.files import locked
from benchmark.errors import UsageError
from benchmark.hardware import choose_devices
from benchmark.nightly.git import Repository
from benchmark.nightly.refresh import run_nightly, summarize
from benchmark.scheduling.slurm import parse_settings
from benchmark.tracking.sync import publish


def add_arguments(parser: argparse.ArgumentParser) -> None:
    run.add_grid(parser)
    parser.add_argument("--budget", choices=BUDGETS, help="default: full where there is a GPU, else quick")
    options.add_out(parser, "leaderboards")
    git = parser.add_mutually_exclusive_group()
    git.add_argument("--push", action="store_true", help="push the commit to the branch's upstream")
    git.add_argument("--no-commit", action="store_true", help="leave the changes in the working tree")
    parser.add_argument("--summary", type=Path, metavar="FILE", help="append the report to this file too")
    parser.set_defaults(all=True)


def main(args: argparse.Namespace) -> int:
    has_gpu = _has_gpu(args)
    args.budget = args.budget or ("full" if has_gpu else "quick")
    shared, repository = options.shared(args), Repository(args.out)
    limits, grid = shared.limits(), run.grid_of(args)
    if args.push:
        repository.check_upstream()
    if args.summary:
        args.summary.open("a").close()  # a bad path should not wait for hours to be found
    try:
        with locked(args.out, "nightly", timeout=0), repository.keeping_unpushed() if args.push else nullcontext():
            report = run_nightly(grid, repository, shared.make_executor, limits, has_gpu)
    except Timeout:
        raise UsageError(f"Another `nightly` is at work on {args.out}. Wait for it to end.") from None
    summary = summarize(report)
    print(f"\n{summary}", flush=True)
    if args.summary:
        with args.summary.open("a", encoding="utf-8") as file:
            file.write(summary)
    if not args.no_commit:
        commit = repository.commit(f"Refresh the board\n\n{summary}") if report.changed else None
        print(f"Committed {commit}." if commit else "Nothing to commit.", flush=True)
    if args.push:
        repository.push()
    if message := publish(args.out, args.wandb):
        print(message)
    return int(report.failed)


def _has_gpu(args: argparse.Namespace) -> bool:
    if args.executor == "slurm":
        return "gres" in parse_settings(args.slurm, args.devices_per_cell)
    return choose_devices(args.devices)[0].startswith("cuda")
