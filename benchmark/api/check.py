"""`check`: the probes and an estimate of the cost, before any long run."""

import dataclasses
import os
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchmark.allowances import BUDGETS
from benchmark.api.models import Model, model_texts
from benchmark.api.options import DATA, Options
from benchmark.api.results import CheckResult
from benchmark.board.text_table import Section, TextTable
from benchmark.common import formatting
from benchmark.datamodules.prepare import prepare
from benchmark.datamodules.storage.prepared import Prepared
from benchmark.errors import CellError, Refused, UsageError
from benchmark.hardware import choose_devices, peak_memory, torch_device
from benchmark.planning.cell import ModelSpec
from benchmark.planning.model_specs import choose_specs

if TYPE_CHECKING:
    from benchmark.pipeline.dry_run import DryRun


def check(model: Model, dataset: str | Path = "sotu", **flags: Any) -> CheckResult:
    """Probes a model in seconds, and estimates its time and memory. Raises Refused if its score could not be trusted.

    Args:
        model: A name as `--model` takes it, a class, or a function that builds a module.
        **flags: The other flags of `pplboard check`, such as `budget` and `devices`.
    """
    options = Options.of(flags, (*DATA, "devices"))
    [request] = options.requests([os.fspath(dataset)])
    with tempfile.TemporaryDirectory() as folder:
        spec = one_trainable_model("check", model_texts([model], Path(folder))[0], options.set)
        data = prepare(dataclasses.replace(request, limits=BUDGETS[options.budget].limits))
        dry_run = check_model(spec, data, options.budget, options.devices)
    assert dry_run.model
    parameters, body = dry_run.model.parameter_counts()
    memory = peak_memory(dry_run.model.device)
    row = {"model": spec.name, "dataset": data.name, "adaptive": dry_run.adaptive, "parameters": parameters}
    row |= {"non_embedding_parameters": body, "seconds": dry_run.seconds, "memory_bytes": memory}
    header = ["Model", "Probes", "Parameters", "Without embeddings", "Time for a seed", "Memory"]
    figures = [
        *map(formatting.count, (parameters, body)),
        formatting.duration(dry_run.seconds),
        formatting.size(memory),
    ]
    table = TextTable(header, "llrrrr", [[spec.name, "passed", *figures]])
    return CheckResult(rows=[row], warnings=dry_run.warnings, _shown=Section([table, *dry_run.warnings]))


def one_trainable_model(command: str, model: str, settings: list[str]) -> ModelSpec:
    specs = choose_specs(False, [model], [], settings, 0)
    if len(specs) > 1 or specs[0].kind == "pretrained":
        raise UsageError(f"{command} takes one trainable model, with no control, and one value in each --set.")
    return specs[0]


def check_model(spec: ModelSpec, data: Prepared, budget: str, devices: str) -> "DryRun":
    """Prints the report."""
    from benchmark.pipeline.dry_run import DryRun  # these import torch
    from benchmark.pipeline.run_cell import check_settings
    from benchmark.scheduling.worker import cause_of, silence_lightning

    device = torch_device(choose_devices(devices)[0])
    check_settings(spec)
    silence_lightning()
    dry_run = DryRun(spec, data, budget, device)
    try:
        print(dry_run.run())
    except Refused as refusal:
        raise Refused(f"{spec.name} is refused. {refusal}") from None
    except Exception as error:
        refused = f"{spec.name} is refused. {dry_run.refusal}\nIt also fails. " if dry_run.refusal else ""
        raise CellError(refused + cause_of(error, dry_run.model, spec.source)) from error
    finally:
        for warning in dry_run.warnings:
            print(f"warning: {warning}", file=sys.stderr)
    return dry_run
