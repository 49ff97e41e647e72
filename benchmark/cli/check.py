"""`check`: the probes and an estimate of the cost, before any long run."""

import argparse

from benchmark.api.check import CheckOptions, check
from benchmark.api.models import MODEL_HELP
from benchmark.api.results import DryRunResult
from benchmark.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help=MODEL_HELP)
    options.add_json(parser)
    options.add_flags(parser, CheckOptions)


def main(args: argparse.Namespace) -> int:
    result = options.quietly(check, args, always=False)
    if isinstance(result, DryRunResult):
        return options.print_dry_run(result, args)
    if args.json:
        options.print_json({"rows": result.rows, "warnings": result.warnings})
    return 0
