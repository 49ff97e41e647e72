"""`leaderboard`: the board, from what is stored."""

import argparse

from benchmark.board.tracking.sync import publish
from benchmark.cli import options
from benchmark.errors import UsageError
from benchmark.planning.staleness import refresh_board


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_out(parser)
    options.add_wandb(parser, default="off")


def main(args: argparse.Namespace) -> int:
    if not any((args.out / "results").glob("*.json")):
        raise UsageError(f"{args.out} holds no results. Use `run` first, or give its --out.")
    board = refresh_board(args.out)
    print(f"{board.summary}\nThe board: {board.markdown_path}", flush=True)
    if message := publish(args.out, args.wandb):
        print(message)
    return 0
