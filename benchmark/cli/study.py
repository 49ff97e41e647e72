"""`study`: from a model to a verdict, in one command."""

import argparse
import contextlib
import sys

from benchmark.api.study import study
from benchmark.cli import options, run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a name, FILE.py:Class, layer:FILE.py:Class or scratch:TYPE")
    parser.add_argument(
        "--against", action="append", default=[], metavar="MODEL", help="repeats (default: the best baseline on valid)"
    )
    parser.add_argument("--dataset", default="sotu", help="a name or a path (default: sotu)")
    parser.add_argument(
        "--margin", type=_percent, default=2.0, metavar="PERCENT", help="the least difference that counts (default: 2)"
    )
    parser.add_argument("--ladder", action="store_true", help="also train each model at four sizes")
    run.add_experiment_options(parser)


def _percent(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (value := float(text.removesuffix("%"))) < 100:
            return value
    raise argparse.ArgumentTypeError(f"'{text}' is not a percentage from 0 to under 100")


def main(args: argparse.Namespace) -> int:
    with contextlib.redirect_stdout(sys.stderr):  # so that the answer is the first thing on stdout
        result = study(**options.keywords(args))
    if args.json:
        names = ("model", "dataset", "verdict", "finished", "comparisons", "answers", "report")
        options.print_json({name: getattr(result, name) for name in names} | result.evidence)
    else:
        report = [f"The report: {result.report}"] if result.report else []
        print("\n" + "\n\n".join(result.answers), "", *report, f"The board: {args.out / 'leaderboard.md'}", sep="\n")
    return 0
