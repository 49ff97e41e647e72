"""A study: tunes a model, finds the baselines to beat, and adds seeds until each comparison is settled."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from benchmark.errors import CellError
from benchmark.planning.plan import is_done, pending_cells
from benchmark.planning.presets import best_trial, own_tuning
from benchmark.planning.tasks import AnyTask, Train, built_in_task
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
    model: Train
    against: Sequence[Train]  # empty for the built-in model that is best on valid
    margin_percent: float = 2.0
    least_seeds: int = FIRST_SEEDS
    decisions: list[Decision] = field(default_factory=list)  # so far, one for each baseline
    compared: list[Train] = field(default_factory=list)  # the model and the baselines, as they were tuned

    @property
    def verdict(self) -> str:
        """Better only if better than every baseline, and worse if worse than any."""
        verdicts = {decision.verdict for decision in self.decisions} or {UNSETTLED}
        return next(verdict for verdict in (WORSE, UNSETTLED, EQUIVALENT, BETTER) if verdict in verdicts)

    @property
    def _most_seeds(self) -> int:
        return max(self.least_seeds, MOST_SEEDS)

    def run(self) -> bool:
        """False if time ran out first."""
        model, store = self._tuned(self.model), Store(self.experiment.out)
        if not self._train(self._first_round()):
            return False
        baselines = [self._tuned(task) for task in self.against or [min(self._candidates(), key=self._valid_loss)]]
        if not self.against:
            print(f"The best baseline on valid is {baselines[0].model}.")
        self.compared = [model, *baselines]
        settled: dict[str, Decision] = {}
        for seeds in range(self.least_seeds, self._most_seeds + 1):
            tasks = [model, *(task for task in baselines if task.name not in settled)]
            if not all(is_done(cell, store) for task in tasks for cell in self.experiment.cells(task, seeds)):
                if self.decisions:
                    print(f"The answer is not clear after {seeds - 1} seeds, so more are trained.")
                # Spare workers train later seeds, which count only when the rule comes to them.
                ahead = min(self._most_seeds, seeds - 1 + math.ceil(self.experiment.workers / len(tasks)))
                if not self._train([(task, ahead) for task in tasks]):
                    return False
            self.decisions = [settled.get(task.name) or self.decide(model, task, seeds) for task in baselines]
            settled = {task.name: each for task, each in zip(baselines, self.decisions, strict=True) if each.final}
            if len(settled) == len(baselines):
                break
        return True

    def runs_left(self) -> tuple[int, int]:
        """About how many training runs are to come, at the least and at the most."""
        experiment = self.experiment
        pending = pending_cells(experiment.plan(self._first_round()), Store(experiment.out))
        pending = [cell for cell in pending if cell.task.kind == "neural" and not experiment.has_result(cell)]
        trials = sum({cell.task.name: cell.task.trials for cell in pending}.values())
        least = len(pending) + trials
        if not self.against and (neural := [task for task in self._candidates() if task.kind == "neural"]):
            likeliest = min(neural, key=lambda task: self._shipped_loss(task) or math.inf)
            least += self._tuned(likeliest).trials + self.least_seeds
        return least, least + (self._most_seeds - self.least_seeds) * (1 + max(1, len(self.against)))

    def has_begun(self) -> bool:
        cells = self.experiment.cells(self._tuned(self.model), FIRST_SEEDS)
        return any(is_done(cell, Store(self.experiment.out)) for cell in cells)

    def decide(self, model: AnyTask, baseline: AnyTask, seeds: int) -> Decision:
        records = self.experiment.records(model, seeds), self.experiment.records(baseline, seeds)
        decision = decide(*records, self.margin_percent, comparisons=len(self.compared) - 1)
        leader, other = sorted((decision.model, decision.baseline), key=lambda row: row.loss() or 0.0)
        if decision.verdict in (BETTER, WORSE) and (reasons := confounds(leader, other)):
            return replace(decision, verdict=UNSETTLED, final=True, reason="; ".join(reasons))
        return decision

    def _first_round(self) -> Rows:
        # The workers of a row's seeds share its search.
        seeds = max(self.least_seeds, min(self.experiment.workers, _TRIALS_AT_ONCE))
        rows = [(self._tuned(task), seeds) for task in (self.model, *self.against)]
        unknown = [] if self.against else [task for task in self._candidates() if not self._shipped_loss(task)]
        return rows + [(task, 1) for task in unknown]

    def _candidates(self) -> list[Train]:
        return [built_in_task(name) for name in built_ins() if name != self.model.name]

    def _shipped_loss(self, task: Train) -> float | None:
        """On valid, if a search on this very data is shipped."""
        tuning = own_tuning(self.experiment.cells(task, 1)[0])
        applies = tuning.get("dataset") == self.experiment.data.name and not task.overrides
        return best_trial(tuning)["valid_loss"] if applies else None

    def _tuned(self, task: Train) -> Train:
        return task if self._shipped_loss(task) else task.tuned("search")

    def _valid_loss(self, task: Train) -> float:
        if loss := self._shipped_loss(task):
            return loss
        valid = self.experiment.records(task, 1)[0].valid
        return valid.loss if valid else math.inf

    def _train(self, rows: Rows) -> bool:
        outcome = self.experiment.run(rows)
        for record in outcome.failures:
            is_candidate = not self.against and record.model != self.model.model
            advice = " To leave it out, name the baselines with --against." if is_candidate else ""
            raise CellError(f"The study stops, since {record.name} is {record.status}: {record.cause}{advice}")
        return not outcome.unfinished
