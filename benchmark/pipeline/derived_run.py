"""Computes a cell that trains nothing: another cell's model with a control, or with a set length of context."""

import dataclasses
from typing import Any

from benchmark.errors import CellError, Refused
from benchmark.hardware import describe, is_out_of_memory, library_versions
from benchmark.models.base.language_model import LanguageModel
from benchmark.models.ngram.base import CountModel
from benchmark.models.wrappers.base import Wrapper
from benchmark.models.wrappers.limited_context import LimitedContext
from benchmark.pipeline.controls import fit_cache, fit_dynamic
from benchmark.pipeline.restore import restore
from benchmark.pipeline.run_cell import CellRun
from benchmark.records import checkpoints
from benchmark.records.record import Record, control_name
from benchmark.records.store import Store
from benchmark.scoring.aggregate import total_in_parts
from benchmark.scoring.probes import probe
from benchmark.scoring.scorer import is_built_in, stream_of

_OF_TRAINING = (  # the fields that it takes from the trained row
    *("kind", "parameters", "non_embedding_parameters", "size_bytes", "tokens_trained", "train_seconds", "precision"),
    *("trials", "tuning", "width_setting", "outside_data", "train_flops", "uncounted_operations", "peak_memory_bytes"),
)


class DerivedRun(CellRun):
    def run(self) -> Record:
        cell, out = self.cell, self.job.out
        self.job.report("starting", 0)
        base, name = Store(out).get(cell.base_slot), cell.spec.base and cell.spec.base.name
        sound = checkpoints.condition(out, cell.base_slot, cell.base_key, thorough=True) == "sound"
        if not (base and base.status == "ok" and sound):
            raise CellError(f"{name} has no trained model. Mend that row first.")
        if base.adaptive and not base.control:
            raise Refused(f"{name} learns from the text that it scores, so it takes no control and no set context.")
        model = restore(checkpoints.checkpoint_folder(out, cell.base_slot))
        model = model if isinstance(getattr(model, "base", model), CountModel) else model.to(self.device)
        fields = self._with_context_length(model) if cell.spec.context_length else self._with_control(model, base)
        fields["settings"] = base.settings | fields.get("settings", {}) | {"part_keys": [base.key]}
        fields["versions"] = base.versions | library_versions()
        return cell.record("ok", self.data, **{name: getattr(base, name) for name in _OF_TRAINING} | fields)

    def _with_control(self, trained: LanguageModel, base: Record) -> dict[str, Any]:
        cell, data, control = self.cell, self.data, self.cell.spec.control
        train, valid = (stream_of(side, cell.context) for side in (data.train, data.valid))

        def report() -> None:
            self.job.report("fitting", 0)

        model: Wrapper = (
            fit_cache(trained, valid, report) if control == "cache" else fit_dynamic(trained, train, valid, report)
        )
        self._probe(model, 0.5)
        on_valid, on_test, fields = self._score_held_out(model)
        settings = dataclasses.asdict(model.settings)
        if self.leader:
            about = {"key": cell.key, "name": cell.spec.name, "control": control, "settings": settings}
            about |= {"base_slot": cell.base_slot, "base_key": cell.base_key}
            self._save_checkpoint(model, about, on_valid, on_test)
        stored = {f"{control}_{name}": value for name, value in settings.items()}
        fitted = ", ".join(f"{name}={value:.3g}" for name, value in settings.items() if name != "size")
        return fields | {
            "settings": stored,
            "protocol": base.protocol | {"reset": "document" if cell.context == "document" else "never"},
            "adaptive": control == "dynamic" and cell.context != "document",
            "notes": [f"{control_name(control, stored)}, with {fitted}"],
            # Its training time is the trained row's, so it belongs with this run's times only if that row does.
            "train_seconds": base.train_seconds if base.run_id == cell.run_id else None,
        }

    def _with_context_length(self, trained: LanguageModel) -> dict[str, Any]:
        length, side = self.cell.spec.context_length, self.data.test
        model = LimitedContext(trained.vocab_size, trained, length=length).to(trained.device)
        self._require_length(model, trained, length)
        scored, seconds = self._timed_score(model, stream_of(side, self.cell.context))
        return {
            "test": total_in_parts(scored.nats, side, seconds, {}),
            "protocol": self._protocol(model, scored),
            "hardware": describe(model.device),
            "device": model.device.type,
        }

    def _require_length(self, model: LimitedContext, trained: LanguageModel, length: int) -> None:
        """Past its window a model may fail, or lose its causal mask."""
        context = trained.context_window
        if context.recurrent or length <= context.window:
            return
        if getattr(trained.settings, "positions", "") == "learned":
            raise Refused(f"It cannot take {length:,} tokens: it has learned positions for {context.window:,}.")
        if not is_built_in(trained):
            try:
                probe(model, self.data.valid.tokens, lambda: self.job.report("probing", 0), most_cuts=2)
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                cause = str(error).strip().partition("\n")[0]
                raise Refused(
                    f"It cannot take {length:,} tokens; it was trained on {context.window:,}. {cause}"
                ) from None
