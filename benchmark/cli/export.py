"""`export`: a count model as an ARPA file."""

import argparse

from benchmark.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_trained_model(parser)
    parser.add_argument("--arpa", required=True, metavar="FILE", help="the file to write")


def main(args: argparse.Namespace) -> int:
    options.trained_model(args).write_arpa(args.arpa)
    print(f"Wrote {args.arpa}")
    return 0
