"""`context`: trained rows on the same test tokens, given more and more context."""

import argparse

from benchmark.api.context import ContextOptions, context
from benchmark.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="MODEL", help="rows; the rest are set against the first")
    options.add_json(parser)
    options.add_flags(parser, ContextOptions)


def main(args: argparse.Namespace) -> int:
    result = options.quietly(context, args)
    if args.json:
        options.print_json({"rows": result.rows, "figure": result.figure, "finished": result.finished})
    else:
        options.print_with_figure(result)
    return int(result.failed)
