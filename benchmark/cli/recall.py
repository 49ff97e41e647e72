"""`recall`: accuracy on associative recall, by the number of pairs."""

import argparse

from benchmark.api.options import StudySetting
from benchmark.api.recall import recall
from benchmark.api.results import DryRunResult
from benchmark.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="MODEL", help="as for `study`")
    options.add_json(parser)
    options.add_flags(parser, StudySetting)


def main(args: argparse.Namespace) -> int:
    result = options.quietly(recall, args)
    if isinstance(result, DryRunResult):
        return options.print_dry_run(result, args)
    if args.json:
        options.print_json({"rows": result.rows, "finished": result.finished})
    else:
        options.print_with_figure(result)
    return int(result.failed)
