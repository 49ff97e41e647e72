"""`run`: the main job."""

import argparse

from benchmark.api.run import make_grid, run
from benchmark.cli import options
from benchmark.planning.plan import Grid


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--all", action="store_true", help="every model on every dataset; names narrow it, plug-ins join it"
    )
    add_grid(parser)
    options.add_budget(parser)
    options.add_out(parser)
    add_published_baselines(parser)
    parser.add_argument("--require-all", action="store_true", help="exit 1 if a dataset is unavailable")


def add_grid(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        action="append",
        default=[],
        dest="models",
        metavar="MODEL",
        help="a name, [layer:]FILE.py:Class, scratch:TYPE or hf:OWNER/NAME, perhaps with +cache or +dynamic; repeats",
    )
    parser.add_argument(
        "--dataset",
        action="append",
        default=[],
        dest="datasets",
        metavar="DATASET",
        help="a name, a path or hf:OWNER/NAME; repeats",
    )
    options.add_settings(parser, "a setting; several values make a sweep")
    parser.add_argument(
        "--config", action="append", default=[], metavar="FILE", help="named rows: TOML, or a shipped name"
    )
    parser.add_argument("--mix", action="append", default=[], metavar="A+B", help="interpolate rows, as a new row")
    parser.add_argument("--seeds", type=options.positive, default=1, metavar="N", help="runs of each neural model")
    parser.add_argument(
        "--tune", type=_tuning, default=0, metavar="search|N", help="search for the best settings, or try N at random"
    )
    parser.add_argument("--window", type=options.positive, metavar="N", help="train every model on N tokens of context")
    add_run_options(parser)


def _tuning(text: str) -> int | str:
    return text if text == "search" else options.positive(text)


def add_published_baselines(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--published-baselines", action="store_true", help="take shipped results where their keys match"
    )


def add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--context", choices=options.CONTEXTS, default="document", help="stream carries it across documents"
    )
    add_max_time(parser)
    options.add_wandb(parser)
    options.add_data(parser)
    options.add_execution(parser)


def add_experiment_options(parser: argparse.ArgumentParser) -> None:
    """Those that `study` and `ladder` share."""
    options.add_json(parser)
    options.add_settings(parser)
    options.add_budget(parser)
    options.add_out(parser)
    add_published_baselines(parser)
    add_run_options(parser)


def add_max_time(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--max-time", type=options.seconds, metavar="TIME", help="then stop, leaving the rest for later"
    )


def grid_of(args: argparse.Namespace) -> Grid:
    names = ("models", "datasets", "all", "config", "mix", "seeds", "tune", "window")
    asked = {name: getattr(args, name) for name in names}
    return make_grid(options.shared(args), {"command_line": args.command_line}, **asked)


def main(args: argparse.Namespace) -> int:
    return int(run(**options.keywords(args)).failed)
