"""Computes a screen: a model is trained as usual, and scored on valid alone."""

from typing import Any

from benchmark.models.base.language_model import LanguageModel
from benchmark.pipeline.train_run import TrainRun
from benchmark.planning.tasks import Screen
from benchmark.records.record import Record
from benchmark.scoring.aggregate import total


class ScreenRun(TrainRun):
    def run(self) -> Record:
        assert isinstance(self.cell.task, Screen)
        self.token_share = self.cell.task.token_share
        return super().run()

    def score_and_save(self, model: LanguageModel, manifest: dict[str, Any]) -> dict[str, Any]:
        """It keeps no weights, so nothing can score them on test later."""
        valid, seconds = self.timed_score(model, self.valid)
        score = total(valid.nats, self.data.valid, seconds)
        return {"valid": score, "adaptive": valid.adaptive, **self.conditions(model, valid)}
