"""The keywords that several commands share, checked once for the command line and for Python."""

import contextlib
import dataclasses
import functools
import math
import os
import re
import shlex
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from benchmark.allowances import BUDGETS
from benchmark.common.formatting import suggestion
from benchmark.datamodules.corpora import DATASETS
from benchmark.datamodules.request import DataRequest
from benchmark.errors import UsageError
from benchmark.hardware import choose_devices, cpu_threads
from benchmark.pipeline.job import Executor
from benchmark.planning.plan import Grid, make_plan
from benchmark.records.store import Store
from benchmark.scheduling.local import LocalExecutor
from benchmark.scheduling.scheduler import Limits
from benchmark.scheduling.slurm import SlurmExecutor
from benchmark.studies.experiment import Experiment
from benchmark.tracking.sync import Tracker

Positive = Annotated[int, msgspec.Meta(gt=0)]
CORPUS_OPTIONS = [each for each in dataclasses.fields(DataRequest) if "help" in each.metadata]
_CORPUS_NAMES = [each.name for each in CORPUS_OPTIONS]
DATA = ("budget", "set", "split", "tokenizer", "data_dir", *_CORPUS_NAMES)
HARDWARE = ("devices", "devices_per_cell", "cells_per_gpu", "timeout", "checkpoint_every", "executor", "slurm")
RUNNING = (*DATA, *HARDWARE, "out", "context", "max_time", "wandb", "published_baselines")
_TIMES = ("max_time", "timeout", "checkpoint_every")
_REPEATED = {"models": "model", "datasets": "dataset"}
_MOST_CPU_WORKERS = 4  # a search has three trials to run at once, and a round of seeds little more
_CLUSTER_WORKERS = 8  # as many as a study has seeds


@dataclass(kw_only=True)
class Options:
    out: str = "runs"
    budget: str = "quick"
    context: Literal["document", "stream"] = "document"
    set: list[str] = field(default_factory=list)
    wandb: Literal["auto", "online", "offline", "off"] = "auto"
    published_baselines: bool = False
    max_time: float | None = None
    split: str | None = None
    tokenizer: str = "word"
    data_dir: str | None = None
    corpus: dict[str, Any] = field(default_factory=dict)  # how to read a user's corpus: fields of DataRequest
    devices: str = "auto"
    devices_per_cell: Positive = 1
    cells_per_gpu: Positive | None = None
    timeout: float | None = None
    checkpoint_every: float | None = None
    executor: Literal["local", "slurm"] = "local"
    slurm: list[str] = field(default_factory=list)
    command_line: str = ""  # as it was typed, if it was

    @classmethod
    def of(cls, keywords: Mapping[str, Any], allowed: Collection[str]) -> "Options":
        if unknown := [name for name in keywords if name not in (*allowed, "command_line")]:
            raise UsageError(f"There is no keyword '{unknown[0]}' here. {suggestion(unknown[0], allowed)}")
        values = {name: _plain(name, value) for name, value in keywords.items()}
        corpus = {name: values.pop(name) for name in _CORPUS_NAMES if name in values}
        checked(corpus | {"dataset": "any"}, DataRequest)
        options = checked(values | {"corpus": corpus}, cls)
        if options.budget not in BUDGETS:
            raise UsageError(f"There is no budget '{options.budget}'. {suggestion(options.budget, BUDGETS)}")
        if options.folder.exists() and not options.folder.is_dir():
            raise UsageError(f"{options.out} is a file. Give a folder for the results.")
        return options

    @property
    def folder(self) -> Path:
        return Path(self.out).expanduser().absolute()

    def requests(self, datasets: Sequence[str]) -> list[DataRequest]:
        given = [name for name, value in self.corpus.items() if value is not None]
        if "article_dates" in given and not any(name in DATASETS and name.startswith("wikitext") for name in datasets):
            raise UsageError("--article-dates applies to WikiText only. Leave it out, or name a WikiText dataset.")
        if all(name in DATASETS for name in datasets):
            usable = ("vocab_size", *(("article_dates", "date_format", "encoding") if "article_dates" in given else ()))
            if idle := [name for name in given if name not in usable]:
                raise UsageError(f"--{idle[0].replace('_', '-')} applies to your own corpus only. Leave it out here.")
        return [DataRequest(name, self.split, self.tokenizer, self.data_dir, **self.corpus) for name in datasets]

    def limits(self) -> Limits:
        """The time that is allowed starts now."""
        return Limits(time.monotonic() + (self.max_time or math.inf), self.timeout, self.checkpoint_every)

    def make_executor(self, cells_at_once: int = 1) -> Executor:
        if (self.cells_per_gpu or 1) > 1 and (self.executor == "slurm" or self.devices_per_cell > 1):
            raise UsageError(
                "Cells cannot share a GPU on Slurm, or with --devices-per-cell. Leave out --cells-per-gpu."
            )
        if self.executor == "slurm":
            return SlurmExecutor(self.slurm, self.devices_per_cell)
        if self.slurm:
            raise UsageError("--slurm has no effect here. Add --executor slurm.")
        return LocalExecutor(self.chosen_devices(cells_at_once), self.devices_per_cell, self.cells_per_gpu)

    def chosen_devices(self, cells_at_once: int) -> list[str]:
        devices = choose_devices(self.devices)
        if self.devices == "auto" and devices == ["cpu"] and self.devices_per_cell == 1:
            return devices * max(1, min(cpu_threads(), cells_at_once, _MOST_CPU_WORKERS))  # better than more threads
        return devices

    def experiment(self, dataset: str, command: str, cells_at_once: int = _MOST_CPU_WORKERS) -> Experiment:
        limits, grid = self.limits(), Grid([], self.requests([dataset]), self.budget, self.context, command=command)
        [data] = make_plan(grid, Store(self.folder)).data.values()
        workers = _CLUSTER_WORKERS
        if self.executor == "local":
            workers = max(1, len(self.chosen_devices(cells_at_once)) // self.devices_per_cell)
        executor = functools.partial(self.make_executor, cells_at_once)
        return Experiment(grid, data, self.folder, executor, limits, workers, self.published_baselines)

    @contextlib.contextmanager
    def tracker(self, run_id: str, group: str = "") -> Iterator[Tracker]:
        with contextlib.closing(Tracker(self.folder, self.wandb, run_id, group)) as tracker:
            yield tracker


def checked(value: Any, kind: Any, name: str = "") -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise UsageError(f"{name or 'A keyword'} has a wrong value. {error}.") from None


def listed(value: Any) -> list[Any]:
    """One item may stand for a list of one."""
    return list(value) if isinstance(value, list | tuple | range) else [value]


def seconds(text: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*(?:e-\d+)?)\s*(s|m|min|h|d|)", text.strip().lower())
    if not match or not float(match[1]):
        raise UsageError(f"'{text}' is not a length of time, such as 90s, 45m or 5h")
    return float(match[1]) * {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}[match[2][:1]]


def command_line(name: str, arguments: Sequence[str], keywords: Mapping[str, Any]) -> str:
    """What a call from Python would be in the shell."""
    if typed := keywords.get("command_line"):
        return typed
    words = ["pplboard", name, *arguments]
    for keyword, value in keywords.items():
        flag = "--" + _REPEATED.get(keyword, keyword).replace("_", "-")
        for each in listed(_plain(keyword, value)):
            if each is not None and each is not False:
                words += [flag] if each is True else [flag, str(each)]
    return shlex.join(words)


def _plain(name: str, value: Any) -> Any:
    """In Python a path may be a Path, a time may be text, and `set` or `slurm` may be a dict."""
    if name in ("set", "slurm"):
        if isinstance(value, Mapping):
            return [f"{key}={','.join(map(str, listed(each)))}" for key, each in value.items()]
        return listed(value)
    if name == "devices":
        return ",".join(map(str, listed(value)))
    if name in _TIMES and value is not None:
        return seconds(str(value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value
