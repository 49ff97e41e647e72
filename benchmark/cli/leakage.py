"""`leakage`: one model on three training sets of equal size, against one test set."""

import argparse
import dataclasses

from benchmark.allowances import BUDGETS
from benchmark.api.check import one_trainable_model
from benchmark.board.contemporary import control_section
from benchmark.board.leakage import leakage_report
from benchmark.cli import options
from benchmark.common.files import file_stem
from benchmark.datamodules.leakage import control_set, leakage_sets
from benchmark.errors import CellError
from benchmark.planning.plan import Grid, Plan, add_cells
from benchmark.records.store import Store
from benchmark.scheduling.runner import run_plan
from benchmark.scheduling.scheduler import Limits


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", help="a dated dataset: a name or a path")
    parser.add_argument("--model", default="kneser-ney", help="a name or FILE.py:Class (default: kneser-ney)")
    options.add_settings(parser)
    options.add_budget(parser)
    options.add_out(parser)
    options.add_data(parser)
    options.add_execution(parser)


def main(args: argparse.Namespace) -> int:
    spec = one_trainable_model("leakage", args.model, args.set)
    request = dataclasses.replace(options.data_request(args, args.dataset), limits=BUDGETS[args.budget].limits)
    sets = leakage_sets(request)
    if control := control_set(request):
        sets["control"] = control
    # Apart from the board, since two of the three are trained on leaks.
    folder = args.out / "leakage" / file_stem(sets["past"].name, spec.name, args.tokenizer, args.budget)
    plan, store, dataset = Plan(), Store(folder / "cells"), sets["past"].name
    for name, data in sets.items():
        data.name = f"{dataset} ({name})"
        add_cells(plan, Grid([spec], [request], args.budget, command=args.command_line), data, store)
    outcome = run_plan(plan, store.out, options.shared(args).make_executor, Limits(stall_seconds=args.timeout))
    if outcome.failures:
        raise CellError(f"{spec.name} gave no result: {outcome.failures[0].cause}")
    records = {
        name: dataclasses.replace(record, dataset=dataset) for name, record in zip(sets, outcome.records, strict=True)
    }
    section = None
    if control:
        section = control_section(records.pop("control"), control.test.articles, control.audit["control"])
    report = leakage_report(records, folder, section)
    print(f"\n{report}\nThe report: {folder / 'leakage.md'}")
    return 0
