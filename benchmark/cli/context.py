"""`context`: trained rows on the same test tokens, given more and more context."""

import argparse
import contextlib
import sys

from benchmark.api.context import context
from benchmark.cli import options, run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models", nargs="+", metavar="MODEL", help="rows of the board; the rest are set against the first"
    )
    parser.add_argument(
        "--lengths",
        type=_lengths,
        default=[],
        metavar="16,64,256",
        help="in tokens (default: 16, 32 and so on to 2048)",
    )
    parser.add_argument("--data-dir", metavar="DIR", help="searched before any download (or PPLBOARD_DATA)")
    options.add_json(parser)
    run.add_max_time(parser)
    options.add_row_filters(parser)
    options.add_execution(parser)


def _lengths(text: str) -> list[int]:
    return [options.positive(part.strip()) for part in text.split(",")]


def main(args: argparse.Namespace) -> int:
    with contextlib.redirect_stdout(sys.stderr):
        result = context(**options.keywords(args))
    if args.json:
        options.print_json({"rows": result.rows, "figure": result.figure, "finished": result.finished})
    else:
        options.print_with_figure(result)
    return int(result.failed)
