"""Computes a control: another cell's model with a cache, or with dynamic evaluation."""

import dataclasses
import functools
from typing import Any

from benchmark.models.base.language_model import LanguageModel
from benchmark.models.wrappers.base import Wrapper
from benchmark.pipeline.controls import fit_cache, fit_dynamic
from benchmark.pipeline.derived_run import DerivedRun
from benchmark.planning.tasks import Control
from benchmark.records.record import Record, control_name


class ControlRun(DerivedRun):
    def rescore(self, trained: LanguageModel, base: Record) -> dict[str, Any]:
        assert isinstance(self.cell.task, Control)
        control, report = self.cell.task.control, functools.partial(self.job.report, "fitting", 0)
        model: Wrapper
        if control == "cache":
            model = fit_cache(trained, self.valid, report)
        else:
            model = fit_dynamic(trained, self.train, self.valid, report)
        self.probe(model, 0.5)
        settings = dataclasses.asdict(model.settings)
        manifest = {"control": control, "settings": settings, "base_slot": base.slot, "base_key": base.key}
        stored = {f"{control}_{name}": value for name, value in settings.items()}
        fitted = ", ".join(f"{name}={value:.3g}" for name, value in settings.items() if name != "size")
        return self.score_and_save(model, manifest) | {
            "settings": stored,
            "size_bytes": base.size_bytes,
            "protocol": base.protocol | {"reset": self.reset},
            "adaptive": control == "dynamic" and self.reset == "never",
            "notes": [f"{control_name(control, stored)}, with {fitted}"],
            # Its training time is the trained row's, so it belongs with this run's times only if that row does.
            "train_seconds": base.train_seconds if base.run_id == self.cell.origin.run_id else None,
        }
