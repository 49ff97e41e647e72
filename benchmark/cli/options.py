"""Flags that several commands share."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchmark.allowances import BUDGETS, RECIPE
from benchmark.api.options import CORPUS_OPTIONS, RUNNING, Options
from benchmark.api.options import seconds as to_seconds
from benchmark.api.results import ContextResult, LadderResult
from benchmark.datamodules.request import SPLITS, TOKENIZERS, DataRequest
from benchmark.errors import UsageError
from benchmark.records import old_splits
from benchmark.records.record import json_safe

if TYPE_CHECKING:
    from benchmark.pipeline.inference import TrainedModel

CONTEXTS = ("document", "stream")


def keywords(args: argparse.Namespace) -> dict[str, Any]:
    """The flags, as the command's function takes them."""
    return {name: value for name, value in vars(args).items() if name not in ("command", "handler", "json")}


def shared(args: argparse.Namespace) -> Options:
    return Options.of({name: value for name, value in vars(args).items() if name in RUNNING}, RUNNING)


def print_json(value: Any) -> None:
    print(json.dumps(json_safe(value), indent=1))


def print_with_figure(result: ContextResult | LadderResult) -> None:
    lines = [f"\n{result!r}\n", *([f"The figure: {result.figure}"] if result.figure else [])]
    print(*lines, *([] if result.finished else ["Time is up. The same command goes on from here."]), sep="\n")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def seconds(text: str) -> float:
    try:
        return to_seconds(text)
    except UsageError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _out_folder(text: str) -> Path:
    path = Path(text).expanduser().absolute()
    if path.exists() and not path.is_dir():
        raise argparse.ArgumentTypeError(f"{text} is a file; give a folder")
    return path


def add_out(parser: argparse.ArgumentParser, default: str = "runs") -> None:
    parser.add_argument(
        "--out", type=_out_folder, default=default, metavar="DIR", help=f"results and board (default: {default})"
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the answer as JSON, and all else to stderr")


def add_budget(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--budget", choices=BUDGETS, default="quick", help="tokens and parameters (default: quick)")


def add_settings(parser: argparse.ArgumentParser, description: str = "a setting; repeats") -> None:
    parser.add_argument("--set", action="append", default=[], metavar="MODEL.KEY=VALUE", help=description)


def add_wandb(parser: argparse.ArgumentParser, default: str = "auto") -> None:
    parser.add_argument(
        "--wandb",
        choices=("auto", "online", "offline", "off"),
        default=default,
        help=f"auto is online when there is a key, else offline under --out (default: {default})",
    )


def add_data(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("data")
    group.add_argument("--split", choices=SPLITS, help="default: strict; year-files is for Billion Word")
    group.add_argument("--tokenizer", choices=TOKENIZERS, default="word", help="default: word")
    group.add_argument("--data-dir", metavar="DIR", help="searched before any download (or PPLBOARD_DATA)")
    for field in CORPUS_OPTIONS:
        kind = positive if "int" in str(field.type) else str
        group.add_argument(
            f"--{field.name.replace('_', '-')}", type=kind, help=field.metadata["help"].replace("%", "%%")
        )


def data_request(args: argparse.Namespace, dataset: str) -> DataRequest:
    return shared(args).requests([dataset])[0]


def add_execution(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("hardware")
    group.add_argument("--devices", default="auto", help="auto, cpu, mps, GPUs as 0,1, or cpu,cpu for two workers")
    group.add_argument(
        "--devices-per-cell", type=positive, default=1, metavar="N", help="train each model on N, with DDP"
    )
    group.add_argument(
        "--cells-per-gpu", type=positive, metavar="N", help="at once (default: up to 4 small ones); 1 for timings"
    )
    group.add_argument("--timeout", type=seconds, metavar="TIME", help="fail a cell that shows no progress for so long")
    group.add_argument(
        "--checkpoint-every", type=seconds, metavar="TIME", help="of training (default: 20s at quick, 3m at full)"
    )
    group.add_argument("--executor", choices=("local", "slurm"), default="local", help="default: local")
    group.add_argument(
        "--slurm",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="partition, time, gpus, cpus, memory and others",
    )


def add_row_filters(parser: argparse.ArgumentParser) -> None:
    add_out(parser)
    group = parser.add_argument_group("to choose among rows of one name")
    group.add_argument("--dataset", help="its name on the board, or the path that `run` took")
    group.add_argument("--split", choices=(*SPLITS, *old_splits.REMARKS))
    group.add_argument("--tokenizer", choices=TOKENIZERS)
    group.add_argument("--budget", choices=(*BUDGETS, RECIPE))
    group.add_argument("--context", choices=CONTEXTS)


def row_filters(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("dataset", "split", "tokenizer", "budget", "context")}


def add_trained_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a row of the board, or a checkpoint folder")
    add_row_filters(parser)


def trained_model(args: argparse.Namespace) -> "TrainedModel":
    from benchmark.pipeline.inference import load

    return load(args.model, args.out, **row_filters(args))
