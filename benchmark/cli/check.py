"""`check`: the probes and an estimate of the cost, before any long run."""

import argparse
import dataclasses
import sys

from benchmark.budgets import BUDGETS
from benchmark.cli import options
from benchmark.datamodules.prepare import prepare
from benchmark.datamodules.storage.prepared import Prepared
from benchmark.errors import CellError, Refused
from benchmark.hardware import choose_devices, torch_device
from benchmark.pipeline.dry_run import DryRun
from benchmark.pipeline.run_cell import check_settings
from benchmark.planning.cell import ModelSpec
from benchmark.scheduling.worker import cause_of, silence_lightning


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a name, FILE.py:Class, layer:FILE.py:Class or scratch:TYPE")
    parser.add_argument("--dataset", default="sotu", help="default: sotu")
    parser.add_argument("--devices", default="auto", help="auto, cpu, mps or a GPU's number")
    options.add_settings(parser)
    options.add_budget(parser)
    options.add_data(parser)


def main(args: argparse.Namespace) -> int:
    spec = options.one_trainable_model(args)
    data = prepare(dataclasses.replace(options.data_request(args, args.dataset), limits=BUDGETS[args.budget].limits))
    check_model(spec, data, args.budget, args.devices)
    return 0


def check_model(spec: ModelSpec, data: Prepared, budget: str, devices: str) -> DryRun:
    """Prints the report."""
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
