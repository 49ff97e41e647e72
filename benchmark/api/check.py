"""`check`: the probes and an estimate of the cost, before any long run."""

import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchmark.api.dry_run import dry_run
from benchmark.api.models import Model, model_texts
from benchmark.api.options import Devices, DryRun, Models, OneDataset
from benchmark.api.results import CheckResult, DryRunResult
from benchmark.board.text_table import Section, TextTable
from benchmark.common import formatting
from benchmark.datamodules.prepare import prepare
from benchmark.datamodules.storage.prepared import Prepared
from benchmark.errors import CellError, Refused, UsageError
from benchmark.hardware import peak_memory, use_device
from benchmark.planning.cell import Cell
from benchmark.planning.plan import Grid, Plan, make_cell, request_under
from benchmark.planning.tasks import AnyTask, Train

if TYPE_CHECKING:
    from benchmark.pipeline.check_run import CheckRun


@dataclass(kw_only=True)
class CheckOptions(Models, OneDataset, Devices, DryRun):
    pass


def check(model: Model, dataset: str | Path = "sotu", **flags: Any) -> CheckResult | DryRunResult:
    """Probes a model in seconds, and estimates its time and memory. Raises Refused if its score could not be trusted.

    Args:
        model: A name as `--model` takes it, a class, or a function that builds a module.
        **flags: The other flags of `pplboard check`, such as `budget` and `devices`.
    """
    options = CheckOptions.of(flags | {"dataset": dataset})
    [request] = options.requests([options.dataset])
    with tempfile.TemporaryDirectory() as folder:
        task = one_trainable_model("check", options.tasks(model_texts([model], Path(folder))))
        data, grid = prepare(request_under(options.allowance, request)), Grid([], [request], options.allowance)
        cell = make_cell(task, grid, data, 0, None)
        if options.dry_run:
            return dry_run(Plan([cell], {cell.data_folder: data}), 1)
        checked = check_model(cell, data, options.devices)
    assert checked.model
    parameters, body = checked.model.parameter_counts()
    memory = peak_memory(checked.model.device)
    row = {"model": task.name, "dataset": data.name, "adaptive": checked.adaptive, "parameters": parameters}
    row |= {"non_embedding_parameters": body, "seconds": checked.seconds, "memory_bytes": memory}
    header = ["Model", "Probes", "Parameters", "Without embeddings", "Time for a seed", "Memory"]
    counts = map(formatting.count, (parameters, body))
    line = [task.name, "passed", *counts, formatting.duration(checked.seconds), formatting.size(memory)]
    table = TextTable(header, "llrrrr", [line])
    return CheckResult(rows=[row], warnings=checked.warnings, _shown=Section([table, *checked.warnings]))


def one_trainable_model(command: str, tasks: Sequence[AnyTask]) -> Train:
    if len(tasks) > 1 or not isinstance(tasks[0], Train):
        raise UsageError(f"{command} takes one trainable model, with no control, and one value in each --set.")
    return tasks[0]


def check_model(cell: Cell, data: Prepared, devices: str) -> "CheckRun":
    """Prints the report."""
    from benchmark.pipeline.check_run import CheckRun  # these import torch
    from benchmark.pipeline.check_settings import check_settings
    from benchmark.scheduling.worker import cause_of, silence_lightning

    task, device = cell.task, use_device(devices)
    check_settings(task)
    silence_lightning()
    checked = CheckRun(cell, data, device)
    try:
        print(checked.run())
    except Refused as refusal:
        raise Refused(f"{task.name} is refused. {refusal}") from None
    except Exception as error:
        refused = f"{task.name} is refused. {checked.refusal}\nIt also fails. " if checked.refusal else ""
        raise CellError(refused + cause_of(error, checked.model, task)) from error
    finally:
        for warning in checked.warnings:
            print(f"warning: {warning}", file=sys.stderr)
    return checked
