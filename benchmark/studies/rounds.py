"""A study: tunes a model, finds the baselines to beat, and adds seeds until each comparison is settled."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from benchmark.errors import CellError
from benchmark.planning.cell import ModelSpec
from benchmark.planning.plan import is_done, pending_cells
from benchmark.planning.presets import best_trial
from benchmark.records.store import Store
from benchmark.registry.builtin import built_ins
from benchmark.stats.comparison import BETTER, WORSE
from benchmark.stats.treatment import confounds
from benchmark.studies.experiment import Experiment, Rows
from benchmark.studies.sequential import EQUIVALENT, FIRST_SEEDS, MOST_SEEDS, UNSETTLED, Decision, decide

_TRIALS_AT_ONCE = 3


@dataclass
class Study:
    experiment: Experiment
    model: ModelSpec
    against: Sequence[ModelSpec]  # empty for the built-in model that is best on valid
    margin_percent: float = 2.0
    decisions: list[Decision] = field(default_factory=list)  # so far, one for each baseline
    compared: list[ModelSpec] = field(default_factory=list)  # the model and the baselines, as they were tuned

    @property
    def verdict(self) -> str:
        """Better only if better than every baseline, and worse if worse than any."""
        verdicts = {decision.verdict for decision in self.decisions} or {UNSETTLED}
        return next(verdict for verdict in (WORSE, UNSETTLED, EQUIVALENT, BETTER) if verdict in verdicts)

    def run(self) -> bool:
        """False if time ran out first."""
        model, store = self._tuned(self.model), Store(self.experiment.out)
        if not self._train(self._first_round()):
            return False
        baselines = [self._tuned(spec) for spec in self.against or [min(self._candidates(), key=self._valid_loss)]]
        if not self.against:
            print(f"The best baseline on valid is {baselines[0].model}.")
        self.compared = [model, *baselines]
        settled: dict[str, Decision] = {}
        for seeds in range(FIRST_SEEDS, MOST_SEEDS + 1):
            specs = [model, *(spec for spec in baselines if spec.name not in settled)]
            if not all(is_done(cell, store) for spec in specs for cell in self.experiment.cells(spec, seeds)):
                if self.decisions:
                    print(f"The answer is not clear after {seeds - 1} seeds, so more are trained.")
                # Spare workers train later seeds, which count only when the rule comes to them.
                ahead = min(MOST_SEEDS, seeds - 1 + math.ceil(self.experiment.workers / len(specs)))
                if not self._train([(spec, ahead) for spec in specs]):
                    return False
            self.decisions = [settled.get(spec.name) or self.decide(model, spec, seeds) for spec in baselines]
            settled = {spec.name: each for spec, each in zip(baselines, self.decisions, strict=True) if each.final}
            if len(settled) == len(baselines):
                break
        return True

    def runs_left(self) -> tuple[int, int]:
        """About how many training runs are to come, at the least and at the most."""
        experiment = self.experiment
        pending = pending_cells(experiment.plan(self._first_round()), Store(experiment.out))
        pending = [cell for cell in pending if cell.spec.kind == "neural" and cell.key not in experiment.published_keys]
        trials = sum({cell.spec.name: cell.spec.trials for cell in pending}.values())
        least = len(pending) + trials
        if not self.against and (neural := [spec for spec in self._candidates() if spec.kind == "neural"]):
            likeliest = min(neural, key=lambda spec: self._shipped_loss(spec) or math.inf)
            least += self._tuned(likeliest).trials + FIRST_SEEDS
        return least, least + (MOST_SEEDS - FIRST_SEEDS) * (1 + max(1, len(self.against)))

    def has_begun(self) -> bool:
        cells = self.experiment.cells(self._tuned(self.model), FIRST_SEEDS)
        return any(is_done(cell, Store(self.experiment.out)) for cell in cells)

    def decide(self, model: ModelSpec, baseline: ModelSpec, seeds: int) -> Decision:
        records = self.experiment.records(model, seeds), self.experiment.records(baseline, seeds)
        decision = decide(*records, self.margin_percent, comparisons=len(self.compared) - 1)
        leader, other = sorted((decision.model, decision.baseline), key=lambda row: row.loss() or 0.0)
        if decision.verdict in (BETTER, WORSE) and (reasons := confounds(leader, other)):
            return replace(decision, verdict=UNSETTLED, final=True, reason="; ".join(reasons))
        return decision

    def _first_round(self) -> Rows:
        # The workers of a row's seeds share its search.
        seeds = max(FIRST_SEEDS, min(self.experiment.workers, _TRIALS_AT_ONCE))
        rows = [(self._tuned(spec), seeds) for spec in (self.model, *self.against)]
        unknown = [] if self.against else [spec for spec in self._candidates() if not self._shipped_loss(spec)]
        return rows + [(spec, 1) for spec in unknown]

    def _candidates(self) -> list[ModelSpec]:
        return [ModelSpec(name, name) for name in built_ins() if name != self.model.name]

    def _shipped_loss(self, spec: ModelSpec) -> float | None:
        """On valid, if a search on this very data is shipped."""
        tuning = self.experiment.cells(spec, 1)[0].tuning
        applies = tuning.get("dataset") == self.experiment.data.name and not spec.overrides
        return best_trial(tuning)["valid_loss"] if applies else None

    def _tuned(self, spec: ModelSpec) -> ModelSpec:
        return spec if self._shipped_loss(spec) else spec.with_search()

    def _valid_loss(self, spec: ModelSpec) -> float:
        if loss := self._shipped_loss(spec):
            return loss
        valid = self.experiment.records(spec, 1)[0].valid
        return valid.loss if valid else math.inf

    def _train(self, rows: Rows) -> bool:
        outcome = self.experiment.run(rows)
        for record in outcome.failures:
            is_candidate = not self.against and record.model != self.model.model
            advice = " To leave it out, name the baselines with --against." if is_candidate else ""
            raise CellError(f"The study stops, since {record.name} is {record.status}: {record.cause}{advice}")
        return not outcome.unfinished
