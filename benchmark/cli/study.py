"""`study`: from a model to a verdict, in one command."""

import argparse

from benchmark.api.models import MODEL_HELP
from benchmark.api.results import DryRunResult
from benchmark.api.study import StudyOptions, study
from benchmark.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="+", metavar="MODEL", help=MODEL_HELP)
    options.add_json(parser)
    options.add_flags(parser, StudyOptions)


def main(args: argparse.Namespace) -> int:
    result = options.quietly(study, args)
    if isinstance(result, DryRunResult):
        return options.print_dry_run(result, args)
    if args.json:
        names = ("model", "dataset", "verdict", "finished", "comparisons", "answers", "warnings", "report")
        options.print_json({name: getattr(result, name) for name in names} | result.evidence)
        return 0
    print("\n" + "\n\n".join([*result.answers, *filter(None, [result.table])]) + "\n")
    if result.report:
        print(f"The report: {result.report}")
        print(f"The board: {options.parsed(args, StudyOptions).folder / 'leaderboard.md'}")
    return 0
