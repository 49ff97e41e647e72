"""Lays out a run's cells, and finds which of them the store already holds."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from benchmark.allowances import BUDGETS, LAPTOP_DATASETS, RECIPE, allowance_of
from benchmark.common.files import digest
from benchmark.common.formatting import suggestion
from benchmark.common.paths import ROOT, absolute
from benchmark.datamodules.corpora import DATASETS
from benchmark.datamodules.errors import DatasetUnavailable, SplitViolation
from benchmark.datamodules.prepare import prepare
from benchmark.datamodules.request import DataRequest
from benchmark.datamodules.storage.cache import file_digest
from benchmark.datamodules.storage.prepared import Prepared
from benchmark.errors import UsageError
from benchmark.planning.cell import CONTROLS, Cell, ModelSpec, data_info, version_of
from benchmark.planning.model_specs import is_called
from benchmark.planning.names import claim_name
from benchmark.planning.presets import best_settings, shipped_tuning
from benchmark.records import checkpoints
from benchmark.records.record import Record
from benchmark.records.store import Store
from benchmark.registry.builtin import built_ins
from benchmark.registry.revisions import SCORER_VERSION

_SCORING_WORK = 0.2  # of a cell that trains nothing, in epochs


@dataclass(frozen=True)
class Grid:
    """What a run is asked for."""

    specs: Sequence[ModelSpec]
    requests: Sequence[DataRequest]
    budget: str = "quick"
    context: str = "document"
    seeds: int = 1
    mixtures: Sequence[str] = ()
    skip_unavailable: bool = False
    command: str = ""
    run_id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])


@dataclass
class Plan:
    cells: list[Cell] = field(default_factory=list)
    data: dict[str, Prepared] = field(default_factory=dict)  # by folder
    parts: dict[str, list[Cell]] = field(default_factory=dict)  # by slot: the cells whose checkpoints a cell reads
    blocked: list[Record] = field(default_factory=list)  # cells whose dataset is unavailable, or breaks its split

    def data_of(self, cell: Cell) -> Prepared:
        return self.data[cell.data_folder]


def make_plan(grid: Grid, store: Store) -> Plan:
    plan = Plan()
    for request in grid.requests:
        try:
            data = prepare(replace(request, limits=BUDGETS[grid.budget].limits))
        except (DatasetUnavailable, SplitViolation) as error:
            unavailable = isinstance(error, DatasetUnavailable)
            if not grid.skip_unavailable or not (unavailable or request.dataset in LAPTOP_DATASETS):
                raise
            for spec in grid.specs:
                cell = Cell(
                    spec, request.dataset, request.split or "strict", request.tokenizer, grid.budget, grid.context
                )
                plan.blocked.append(cell.record("unavailable" if unavailable else "failed", None, cause=str(error)))
            continue
        if (path := Path(request.dataset).expanduser()).exists() and request.dataset not in DATASETS:
            data.name = claim_name(store.out, data.name, Path(absolute(path)), taken=dict.fromkeys(DATASETS, ROOT))
        if request.vocab_size:  # a table of its own: a smaller vocabulary is an easier task
            data.name += f"-vocab{request.vocab_size}"
        if str(data.folder) not in plan.data:
            add_cells(plan, grid, data, store)
    return plan


def add_cells(plan: Plan, grid: Grid, data: Prepared, store: Store) -> None:
    plan.data[str(data.folder)] = data
    cells = {cell.slot: cell for cell in plan.cells}

    def add_row(spec: ModelSpec) -> list[Cell]:
        if spec.base:
            bases = add_row(spec.base)
            row = [derived_cell(spec, base, data) for base in bases]
            plan.parts |= {cell.slot: [base] for cell, base in zip(row, bases, strict=True)}
        else:
            row = [_make_cell(spec, grid, data, seed) for seed in range(grid.seeds if spec.kind == "neural" else 1)]
        cells.update({cell.slot: cell for cell in row})
        return row

    for spec in grid.specs:
        add_row(spec)
    for text in grid.mixtures:
        specs = [_mixture_part(name.strip(), grid, data, store) for name in _split_mixture(text, grid)]
        by_seed = [add_row(spec) for spec in specs]
        mixture = ModelSpec("+".join(spec.name for spec in specs), "mix:" + "+".join(spec.name for spec in specs))
        for seed in range(max(map(len, by_seed))):
            parts = [group[min(seed, len(group) - 1)] for group in by_seed]
            recipe = any(part.shown_budget != grid.budget for part in parts)
            cell = _make_cell(
                replace(mixture, overrides={"epochs": "as its parts"} if recipe else {}), grid, data, seed
            )
            cell = replace(cell, key=_key([version_of(each.key) for each in (cell, *parts)], seed))
            cells[cell.slot], plan.parts[cell.slot] = cell, parts
    plan.cells = list(cells.values())


def derived_cell(spec: ModelSpec, base: Cell, data: Prepared) -> Cell:
    """A cell that scores the trained model of `base` again: with a control, or with a set length of context."""
    code = spec.code_digest(base.shown_budget)
    key = _key([code, version_of(base.key), spec.control, spec.context_length], base.seed)
    work = _SCORING_WORK * len(data.train.tokens)
    return replace(base, spec=spec, code_digest=code, key=key, work=work, base_slot=base.slot, base_key=base.key)


def budget_of(record: Record) -> str:
    """The budget to plan a stored result under. A recipe has its own epochs, and takes the rest from `full`."""
    return "full" if record.budget == RECIPE else record.budget


def _key(ingredients: list[object], seed: int) -> str:
    return f"{digest(ingredients)[:32]}-{seed}"


def _make_cell(spec: ModelSpec, grid: Grid, data: Prepared, seed: int) -> Cell:
    own_epochs = spec.overrides.get("epochs") if grid.budget != "smoke" else None
    budget = RECIPE if own_epochs else grid.budget
    code = spec.code_digest(budget)
    tuning = shipped_tuning(spec.source, budget, data.tokenizer_name, grid.context, data_info(data))
    settings = best_settings(tuning) | spec.overrides
    if settings.get("vectors"):
        settings["vectors"] = file_digest(Path(settings["vectors"]))
    content = data.text_digest if spec.kind == "pretrained" else data.digest
    place = [spec.name, data.name, data.split_id, grid.context]
    key = _key([code, settings, content, data.train.words, place, spec.trials, SCORER_VERSION], seed)
    allowance = allowance_of(grid.budget, spec.rung)
    epochs = min(allowance.epochs, allowance.most_words / data.train.words)
    if isinstance(own_epochs, int | float):
        epochs = own_epochs
    work = len(data.train.tokens) * (epochs * (1 + spec.trials) if spec.kind == "neural" else 0.02)
    cell = Cell(spec, data.name, data.split, data.tokenizer_name, grid.budget, grid.context, seed, spec.trials)
    cell = replace(cell, split_id=data.split_id, data_folder=str(data.folder), run_id=grid.run_id)
    return replace(cell, code_digest=code, key=key, work=work, command=grid.command, tuning=tuning)


def _split_mixture(text: str, grid: Grid) -> list[str]:
    names: list[str] = []
    for part in text.split("+"):
        word = part.strip().partition("[")[0]
        if names and word in CONTROLS and all(spec.model != word for spec in grid.specs):
            names[-1] += f"+{part.strip()}"
        else:
            names.append(part)
    if len(set(names)) < 2 or not all(map(str.strip, names)):
        raise UsageError(f"--mix {text} needs two or more different rows, joined by +. For example: kneser-ney+lstm")
    return names


def _mixture_part(name: str, grid: Grid, data: Prepared, store: Store) -> ModelSpec:
    """A row of this run; else one that is stored for this data; else a built-in model."""

    def fit(record: Record) -> tuple[bool, str]:
        return (record.budget, record.context) == (grid.budget, grid.context), record.created

    stored = [
        ModelSpec.of(record)
        for record in sorted(store.load(), key=fit, reverse=True)
        if record.data and record.data.digest == data.digest and record.kind in ("count", "neural")
    ]
    planned = [spec for spec in grid.specs if spec.kind in ("count", "neural")]
    same_model = [spec for spec in planned if is_called(spec.model, name)]
    found = [spec for spec in planned if spec.name == name] + (same_model if len(same_model) == 1 else [])
    found += [spec for spec in stored if spec.name == name]
    if found or name in built_ins():
        return found[0] if found else ModelSpec(name, name)
    base, _, control = name.rpartition("+")
    if control in CONTROLS:
        return _mixture_part(base, grid, data, store).with_control(control)
    known = [*(spec.name for spec in (*planned, *stored)), *built_ins()]
    raise UsageError(
        f"--mix cannot use '{name}' on {data.name}: no trained row has that name. {suggestion(name, known)}"
    )


def is_done(cell: Cell, store: Store) -> bool:
    """A failure is worth another try; a refusal of the same code would only be repeated."""
    record = store.get(cell.slot)
    if record is None or record.key != cell.key or record.status not in ("ok", "refused"):
        return False
    return record.status == "refused" or checkpoints.condition(store.out, cell.slot, cell.key) != "damaged"


def pending_cells(plan: Plan, store: Store) -> list[Cell]:
    """Count models first, since they take seconds; then the longest first, so that no device ends up working alone."""
    pending = {cell.slot: cell for cell in plan.cells if not is_done(cell, store)}
    for slot in reversed(plan.parts):  # a cell stands after its parts, which may have parts of their own
        for part in plan.parts[slot] if slot in pending else ():  # a stored result is not enough: it needs the weights
            refused = (record := store.get(part.slot)) and record.status == "refused"
            if not refused and checkpoints.condition(store.out, part.slot, part.key, thorough=True) != "sound":
                pending[part.slot] = part
    return sorted(pending.values(), key=lambda cell: (cell.spec.kind != "count", -cell.work))
