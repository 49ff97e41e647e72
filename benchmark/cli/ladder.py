"""`ladder`: models at four sizes, and the compute that each needs to match the first."""

import argparse
import contextlib
import sys

from benchmark.api.ladder import ladder
from benchmark.cli import options, run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="MODEL", help="as for `run`; the rest are set against the first")
    parser.add_argument("--dataset", default="sotu", help="a name or a path (default: sotu)")
    parser.add_argument("--seeds", type=options.positive, default=1, metavar="N", help="runs of each size")
    run.add_experiment_options(parser)


def main(args: argparse.Namespace) -> int:
    with contextlib.redirect_stdout(sys.stderr):
        result = ladder(**options.keywords(args))
    if args.json:
        names = ("multipliers", "fits", "remarks", "figure", "finished")
        options.print_json({"rungs": result.rows} | {name: getattr(result, name) for name in names})
    else:
        options.print_with_figure(result)
    return int(result.failed)
