"""`ladder`: models at four sizes, and the compute that each needs to match the first."""

import argparse

from benchmark.api.ladder import ladder
from benchmark.api.options import ExperimentOptions
from benchmark.api.results import DryRunResult
from benchmark.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="MODEL", help="as for `run`; the rest are set against the first")
    options.add_json(parser)
    options.add_flags(parser, ExperimentOptions)


def main(args: argparse.Namespace) -> int:
    result = options.quietly(ladder, args)
    if isinstance(result, DryRunResult):
        return options.print_dry_run(result, args)
    if args.json:
        names = ("multipliers", "fits", "remarks", "figure", "finished")
        options.print_json({"rungs": result.rows} | {name: getattr(result, name) for name in names})
    else:
        options.print_with_figure(result)
    return int(result.failed)
