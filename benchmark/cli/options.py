"""Flags that several commands share."""

import argparse
import dataclasses
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchmark.board import old_splits
from benchmark.budgets import BUDGETS, RECIPE
from benchmark.datamodules.corpora import DATASETS
from benchmark.datamodules.request import SPLITS, TOKENIZERS, DataRequest
from benchmark.errors import UsageError
from benchmark.hardware import choose_devices
from benchmark.pipeline.job import Executor
from benchmark.planning.cell import ModelSpec
from benchmark.planning.model_specs import choose_specs
from benchmark.scheduling.local import LocalExecutor
from benchmark.scheduling.slurm import SlurmExecutor

if TYPE_CHECKING:
    from benchmark.pipeline.inference import TrainedModel

CONTEXTS = ("document", "stream")
_CORPUS_OPTIONS = [field for field in dataclasses.fields(DataRequest) if "help" in field.metadata]


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def seconds(text: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*)\s*(s|m|min|h|d|)", text.strip().lower())
    if not match or not float(match[1]):
        raise argparse.ArgumentTypeError(f"'{text}' is not a length of time, such as 90s, 45m or 5h")
    return float(match[1]) * {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}[match[2][:1]]


def _out_folder(text: str) -> Path:
    path = Path(text).expanduser().absolute()
    if path.exists() and not path.is_dir():
        raise argparse.ArgumentTypeError(f"{text} is a file; give a folder")
    return path


def add_out(parser: argparse.ArgumentParser, default: str = "runs") -> None:
    parser.add_argument(
        "--out", type=_out_folder, default=default, metavar="DIR", help=f"results and board (default: {default})"
    )


def add_budget(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--budget", choices=BUDGETS, default="quick", help="tokens and parameters (default: quick)")


def add_settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set", action="append", default=[], metavar="MODEL.KEY=VALUE", help="a setting; several values make a sweep"
    )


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
    for field in _CORPUS_OPTIONS:
        kind = positive if "int" in str(field.type) else str
        group.add_argument(
            f"--{field.name.replace('_', '-')}", type=kind, help=field.metadata["help"].replace("%", "%%")
        )


def data_request(args: argparse.Namespace, dataset: str) -> DataRequest:
    return data_requests(args, [dataset])[0]


def data_requests(args: argparse.Namespace, datasets: list[str]) -> list[DataRequest]:
    options = {field.name: getattr(args, field.name) for field in _CORPUS_OPTIONS}
    if args.article_dates and not any(name in DATASETS and name.startswith("wikitext") for name in datasets):
        raise UsageError("--article-dates applies to WikiText only. Leave it out, or name a WikiText dataset.")
    if all(name in DATASETS for name in datasets):
        usable = ("vocab_size", *(("article_dates", "date_format", "encoding") if args.article_dates else ()))
        if idle := [name for name, value in options.items() if value is not None and name not in usable]:
            raise UsageError(f"--{idle[0].replace('_', '-')} applies to your own corpus only. Leave it out here.")
    return [DataRequest(name, args.split, args.tokenizer, args.data_dir, **options) for name in datasets]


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


def make_executor(args: argparse.Namespace) -> Executor:
    if (args.cells_per_gpu or 1) > 1 and (args.executor == "slurm" or args.devices_per_cell > 1):
        raise UsageError("Cells cannot share a GPU on Slurm, or with --devices-per-cell. Leave out --cells-per-gpu.")
    if args.executor == "slurm":
        return SlurmExecutor(args.slurm, args.devices_per_cell)
    if args.slurm:
        raise UsageError("--slurm has no effect here. Add --executor slurm.")
    return LocalExecutor(choose_devices(args.devices), args.devices_per_cell, args.cells_per_gpu)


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


def one_trainable_model(args: argparse.Namespace) -> ModelSpec:
    specs = choose_specs(False, [args.model], [], args.set, 0)
    if len(specs) > 1 or specs[0].kind == "pretrained":
        raise UsageError(f"{args.command} takes one trainable model, and one value in each --set.")
    return specs[0]
