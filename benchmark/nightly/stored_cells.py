"""Plans the stored cells that lie beyond a run's grid, so that they too are kept current."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from benchmark.allowances import BUDGETS, RECIPE
from benchmark.datamodules.corpora import DATASETS
from benchmark.datamodules.errors import DataError, SplitViolation
from benchmark.datamodules.prepare import prepare
from benchmark.datamodules.request import DataRequest
from benchmark.errors import UsageError
from benchmark.planning.cell import ModelSpec
from benchmark.planning.model_specs import shipped_configs
from benchmark.planning.plan import Grid, Plan, add_cells, budget_of
from benchmark.records.record import Record
from benchmark.records.store import Store
from benchmark.registry.builtin import built_ins


def plan_stored_cells(
    records: Sequence[Record], store: Store, data_dir: str | None, has_gpu: bool, command: str = ""
) -> Plan:
    """A record that cannot be made again here is left out, and so stays on the board as it is."""
    groups: dict[DataRequest, list[Record]] = defaultdict(list)
    for record in records:
        if record.data and _can_remake(record, has_gpu):
            limits = BUDGETS[budget_of(record)].limits
            groups[DataRequest(record.dataset, record.split, record.tokenizer, data_dir, limits=limits)].append(record)
    plan, recipes, night = Plan(), shipped_configs(), Grid([], [], command=command)
    for request, group in groups.items():
        try:
            data = prepare(request)
        except (DataError, SplitViolation) as error:
            print(f"The stored results on {request.dataset} ({request.tokenizer}) are left as they are: {error}")
            continue
        for record in group:
            grid = replace(night, budget=budget_of(record), context=record.context, seeds=record.seed + 1)
            if record.kind == "mixture":
                grid = replace(grid, mixtures=[record.model])
            else:
                grid = replace(grid, specs=[(record.in_tables and recipes.get(record.name)) or ModelSpec.of(record)])
            candidate = Plan()
            try:
                add_cells(candidate, grid, data, store)
            except (UsageError, OSError):  # a part of the mixture is gone
                continue
            _add_cell(plan, candidate, record.slot)
    return plan


def _add_cell(plan: Plan, candidate: Plan, slot: str) -> None:
    slots = [slot]
    for each in slots:  # it grows by the parts, and by theirs
        slots += [part.slot for part in candidate.parts.get(each, [])]
    cells = [cell for cell in candidate.cells if cell.slot in slots]
    if all(cell.spec.source in built_ins() or cell.spec.kind == "mixture" for cell in cells):
        plan.cells = list({cell.slot: cell for cell in [*plan.cells, *cells]}.values())
        plan.data |= candidate.data
        plan.parts |= {each: parts for each, parts in candidate.parts.items() if each in slots}


def _can_remake(record: Record, has_gpu: bool) -> bool:
    """Only built-in models on built-in data: a record does not say how a user's files were read."""
    vectors = record.overrides.get("vectors")
    needs_gpu = record.budget == "full" or (record.budget == RECIPE and record.device != "cpu")
    time = record.data.audit.get("time", {}) if record.data else {}
    by_article_dates = record.dataset.startswith("wikitext") and time.get("status") == "verified"
    return (
        record.dataset in DATASETS
        and record.split in ("strict", "standard")
        and not by_article_dates
        and record.budget in (*BUDGETS, RECIPE)
        and (record.source in built_ins() or record.kind == "mixture")
        and (not vectors or Path(vectors).is_file())
        and (has_gpu or not needs_gpu)
    )
