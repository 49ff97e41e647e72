"""`run`: the main job."""

import argparse

from benchmark.api.run import RunOptions, run
from benchmark.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_flags(parser, RunOptions)


def main(args: argparse.Namespace) -> int:
    return int(run(**options.keywords(args)).failed)
