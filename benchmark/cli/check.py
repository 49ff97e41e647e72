"""`check`: the probes and an estimate of the cost, before any long run."""

import argparse

from benchmark.cli import options
from benchmark.errors import CellError, Refused, UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a name or FILE.py:Class")
    parser.add_argument("--dataset", default="sotu", help="default: sotu")
    parser.add_argument("--devices", default="auto", help="auto, cpu, mps or a GPU's number")
    options.add_settings(parser)
    options.add_budget(parser)
    options.add_data(parser)


def main(args: argparse.Namespace) -> int:
    import dataclasses

    from benchmark.budgets import BUDGETS
    from benchmark.datamodules.prepare import prepare
    from benchmark.hardware import choose_devices
    from benchmark.planning.model_specs import choose_specs

    rows = choose_specs(False, [args.model], [], args.set, 0)
    if len(rows) > 1 or rows[0].kind == "pretrained":
        raise UsageError("check takes one trainable model, and one value in each --set.")

    import torch

    from benchmark.pipeline.dry_run import DryRun
    from benchmark.pipeline.run_cell import check_settings
    from benchmark.scheduling.worker import cause_of, silence_lightning

    row, chosen = rows[0], choose_devices(args.devices)[0]
    device = torch.device("cuda", choose_devices("auto").index(chosen)) if "cuda" in chosen else torch.device(chosen)
    check_settings(row)
    data = prepare(dataclasses.replace(options.data_request(args, args.dataset), limits=BUDGETS[args.budget].limits))
    silence_lightning()
    dry_run = DryRun(row, data, args.budget, device)
    try:
        print(dry_run.run())
    except Refused as refusal:
        raise Refused(f"{row.name} is refused. {refusal}") from None
    except Exception as error:
        raise CellError(cause_of(error, dry_run.model, row.source)) from error
    return 0
