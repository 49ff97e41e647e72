"""`compare`: the verdict on two rows."""

import argparse

from benchmark.api.compare import compare
from benchmark.api.options import RowFilters
from benchmark.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="a row: a name, name[variant], or name@seed")
    parser.add_argument("b", metavar="B", help="the row to set it against")
    parser.add_argument("--json", action="store_true")
    options.add_flags(parser, RowFilters)


def main(args: argparse.Namespace) -> int:
    chosen = options.parsed(args, RowFilters)
    result = compare(args.a, args.b, chosen.folder, pictures=not args.json, **chosen.filters())
    if args.json:
        options.print_json(result.rows)
    else:
        print(result.markdown)
    return 0
