"""`leakage`: one model on three training sets of equal size, against one test set."""

import argparse
import dataclasses

from benchmark.api.check import one_trainable_model
from benchmark.api.options import Data, Hardware, Models, Output
from benchmark.board.contemporary import contemporary_section
from benchmark.board.leakage import leakage_report
from benchmark.cli import options
from benchmark.common.files import file_stem
from benchmark.datamodules.leakage import control_set, leakage_sets
from benchmark.errors import CellError
from benchmark.planning.plan import Grid, Plan, grid_cells
from benchmark.records.store import Store
from benchmark.scheduling.runner import run_plan


@dataclasses.dataclass(kw_only=True)
class LeakageOptions(Models, Data, Hardware, Output):
    pass


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", help="a dated dataset: a name or a path")
    parser.add_argument("--model", default="kneser-ney", help="a name or FILE.py:Class (default: kneser-ney)")
    options.add_flags(parser, LeakageOptions)


def main(args: argparse.Namespace) -> int:
    chosen = options.parsed(args, LeakageOptions)
    task = one_trainable_model("leakage", chosen.tasks([args.model]))
    request = dataclasses.replace(chosen.requests([args.dataset])[0], limits=chosen.allowance.limits)
    sets = leakage_sets(request)
    if control := control_set(request):
        sets["control"] = control
    dataset = sets["past"].name
    # Apart from the board, since two of the three are trained on leaks.
    folder = chosen.folder / "leakage" / file_stem(dataset, task.name, chosen.tokenizer, chosen.allowance.name)
    plan, store = Plan(), Store(folder / "cells")
    for name, data in sets.items():
        data.name = f"{dataset} ({name})"
        plan.add(grid_cells(Grid([task], [request], chosen.allowance, command=args.command_line), data, store), data)
    outcome = run_plan(plan, store.out, chosen.make_executor, chosen.limits())
    if outcome.unfinished:
        print("Time is up. The same command goes on from here.")
        return 0
    if outcome.failures:
        raise CellError(f"{task.name} gave no result: {outcome.failures[0].cause}")
    records = {
        name: dataclasses.replace(record, dataset=dataset) for name, record in zip(sets, outcome.records, strict=True)
    }
    section = None
    if control:
        section = contemporary_section(records.pop("control"), control.test.articles, control.audit["control"])
    report = leakage_report(records, folder, section)
    print(f"\n{report}\nThe report: {folder / 'leakage.md'}")
    return 0
