"""A study: tunes a model, finds the baselines to beat, and adds seeds until each comparison is settled."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from benchmark.board.record import Record
from benchmark.board.stats.comparison import BETTER, WORSE
from benchmark.board.stats.sequential import EQUIVALENT, FIRST_SEEDS, MOST_SEEDS, UNSETTLED, Decision, decide
from benchmark.board.stats.treatment import confounds
from benchmark.board.store import Store
from benchmark.datamodules.storage.prepared import Prepared
from benchmark.errors import CellError
from benchmark.pipeline.job import Executor
from benchmark.planning.cell import Cell, ModelSpec
from benchmark.planning.plan import Grid, Plan, add_cells, is_done, pending_cells
from benchmark.registry.builtin import built_ins
from benchmark.scheduling.runner import run_plan
from benchmark.scheduling.scheduler import Limits

_TRIALS_AT_ONCE = 3


@dataclass
class Study:
    model: ModelSpec
    against: Sequence[ModelSpec]  # empty for the built-in model that is best on valid
    grid: Grid  # its budget and context
    data: Prepared
    out: Path
    make_executor: Callable[[], Executor]
    limits: Limits
    workers: int = 1
    margin_percent: float = 2.0
    published_baselines: bool = False
    decisions: list[Decision] = field(default_factory=list)  # so far, one for each baseline

    @property
    def verdict(self) -> str:
        """Better only if better than every baseline, and worse if worse than any."""
        verdicts = {decision.verdict for decision in self.decisions} or {UNSETTLED}
        return next(verdict for verdict in (WORSE, UNSETTLED, EQUIVALENT, BETTER) if verdict in verdicts)

    def run(self) -> bool:
        """False if time ran out first."""
        model = self._tuned(self.model)
        if not self._train(self._first_round()):
            return False
        baselines = [self._tuned(spec) for spec in self.against or [min(self._candidates(), key=self._valid_loss)]]
        settled: dict[str, Decision] = {}
        for seeds in range(FIRST_SEEDS, MOST_SEEDS + 1):
            specs = [model, *(spec for spec in baselines if spec.name not in settled)]
            if not all(is_done(cell, Store(self.out)) for cell in self._plan([(spec, seeds) for spec in specs]).cells):
                # Spare workers train later seeds, which count only when the rule comes to them.
                ahead = min(MOST_SEEDS, seeds - 1 + math.ceil(self.workers / len(specs)))
                if not self._train(self._plan([(spec, ahead) for spec in specs])):
                    return False
            self.decisions = [
                settled.get(spec.name) or self._decide(model, spec, seeds, len(baselines)) for spec in baselines
            ]
            settled = {spec.name: each for spec, each in zip(baselines, self.decisions, strict=True) if each.final}
            if len(settled) == len(baselines):
                break
        return True

    def runs_left(self) -> tuple[int, int]:
        """About how many training runs are to come, at the least and at the most."""
        pending = [cell for cell in pending_cells(self._first_round(), Store(self.out)) if cell.spec.kind == "neural"]
        baselines = self.against or [ModelSpec("transformer", "transformer")]  # the likeliest to be best
        tuned = {cell.spec.name: cell.spec.trials for cell in pending}
        later = [self._tuned(spec) for spec in baselines if not self.against]
        least = len(pending) + sum(tuned.values()) + sum(spec.trials + FIRST_SEEDS - 1 for spec in later)
        return least, least + (MOST_SEEDS - FIRST_SEEDS) * (1 + len(baselines))

    def has_begun(self) -> bool:
        return any(is_done(cell, Store(self.out)) for cell in self._cells(self._tuned(self.model), FIRST_SEEDS))

    def _decide(self, model: ModelSpec, baseline: ModelSpec, seeds: int, comparisons: int) -> Decision:
        records = self._records(model, seeds), self._records(baseline, seeds)
        decision = decide(*records, self.margin_percent, comparisons)
        leader, other = sorted((decision.model, decision.baseline), key=lambda row: row.loss() or 0.0)
        if decision.verdict in (BETTER, WORSE) and (reasons := confounds(leader, other)):
            return replace(decision, verdict=UNSETTLED, final=True, reason="; ".join(reasons))
        return decision

    def _first_round(self) -> Plan:
        seeds = max(FIRST_SEEDS, min(self.workers, _TRIALS_AT_ONCE))  # the workers of a row's seeds share its search
        rows = [(self._tuned(spec), seeds) for spec in (self.model, *self.against)]
        return self._plan(rows if self.against else rows + [(spec, 1) for spec in self._candidates()])

    def _candidates(self) -> list[ModelSpec]:
        return [ModelSpec(name, name) for name in built_ins() if name != self.model.name]

    def _tuned(self, spec: ModelSpec) -> ModelSpec:
        """With a search of its own, unless one on this very data is shipped."""
        tuning = self._cells(spec, 1)[0].tuning
        return spec if tuning.get("dataset") == self.data.name and not spec.overrides else spec.with_search()

    def _plan(self, rows: Sequence[tuple[ModelSpec, int]]) -> Plan:
        plan = Plan()
        for spec, seeds in rows:
            add_cells(plan, replace(self.grid, specs=[spec], seeds=seeds), self.data, Store(self.out))
        return plan

    def _cells(self, spec: ModelSpec, seeds: int) -> list[Cell]:
        return self._plan([(spec, seeds)]).cells

    def _records(self, spec: ModelSpec, seeds: int) -> list[Record]:
        return [record for cell in self._cells(spec, seeds) if (record := Store(self.out).get(cell.slot))]

    def _valid_loss(self, spec: ModelSpec) -> float:
        valid = self._records(spec, 1)[0].valid
        return valid.loss if valid else math.inf

    def _train(self, plan: Plan) -> bool:
        outcome = run_plan(plan, self.out, self.make_executor, self.limits, self.published_baselines)
        for record in outcome.failures:
            is_candidate = not self.against and record.model != self.model.model
            advice = " To leave it out, name the baselines with --against." if is_candidate else ""
            raise CellError(f"The study stops, since {record.name} is {record.status}: {record.cause}{advice}")
        return not outcome.unfinished
