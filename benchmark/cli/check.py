"""`check`: the probes and an estimate of the cost, before any long run."""

import argparse

from benchmark.api.check import check
from benchmark.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a name, FILE.py:Class, layer:FILE.py:Class or scratch:TYPE")
    parser.add_argument("--dataset", default="sotu", help="default: sotu")
    parser.add_argument("--devices", default="auto", help="auto, cpu, mps or a GPU's number")
    options.add_settings(parser)
    options.add_budget(parser)
    options.add_data(parser)


def main(args: argparse.Namespace) -> int:
    check(**options.keywords(args))
    return 0
