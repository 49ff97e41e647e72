"""`check`: the probes and an estimate of the cost, before any long run."""

import argparse

from benchmark.api.check import CheckOptions, check
from benchmark.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help=options.MODEL_HELP)
    options.add_flags(parser, CheckOptions)


def main(args: argparse.Namespace) -> int:
    check(**options.keywords(args))
    return 0
