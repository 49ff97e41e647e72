"""`run`: the main job."""

import argparse

from benchmark.api.results import DryRunResult
from benchmark.api.run import RunOptions, run
from benchmark.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_json(parser)
    options.add_flags(parser, RunOptions)


def main(args: argparse.Namespace) -> int:
    result = options.quietly(run, args, always=False)
    if isinstance(result, DryRunResult):
        return options.print_dry_run(result, args)
    if args.json:
        options.print_json({"rows": result.rows, "finished": result.finished})
    return int(result.failed)
