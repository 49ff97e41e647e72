"""Computes one cell: build, train, probe, score, save."""

import dataclasses
import time
import tracemalloc
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import distributed

from benchmark.allowances import BUDGETS, allowance_of
from benchmark.common.files import digest
from benchmark.datamodules.batches import Stream
from benchmark.datamodules.storage.prepared import Prepared, Side
from benchmark.errors import CellError
from benchmark.hardware import describe, library_versions
from benchmark.models.base.language_model import END, LanguageModel
from benchmark.models.base.settings import build_settings
from benchmark.models.base.trainable import TrainableModel
from benchmark.models.ngram.base import CountModel
from benchmark.pipeline.costs import decoding_costs, training_costs
from benchmark.pipeline.job import Job
from benchmark.pipeline.pretrained import PretrainedModel, documents_of
from benchmark.planning.cell import ModelSpec, data_info
from benchmark.planning.presets import starting_settings
from benchmark.records import checkpoints
from benchmark.records.record import Record
from benchmark.registry.builtin import built_ins
from benchmark.registry.loading import load_class, loaded_version
from benchmark.registry.plugins import package_versions
from benchmark.scoring.aggregate import breakdown_blocks, total, total_in_parts
from benchmark.scoring.breakdown import facets_of
from benchmark.scoring.probes import probe
from benchmark.scoring.scorer import Scored, is_built_in, score, stream_of
from benchmark.training.build import build_model, resolve_settings, training_tokens
from benchmark.training.config import History, TrainConfig
from benchmark.training.trainer import train, training_precision
from benchmark.training.tuning import TUNING_SEED, LossOf, Search, Trials, bracket_search, random_search

_TRAIN_SAMPLE = (20, 1_000)  # places in train, and tokens from each
_RUNG_VALID_TOKENS = 100_000  # that choose a rung's rate; more would cost as much as training it
_PLUG_IN_CUTS, _BUILT_IN_CUTS = 128, 16  # of the causal probe; the tests try every cut on the built-in models


class CellRun:
    def __init__(self, job: Job, data: Prepared, device: torch.device) -> None:
        self.job, self.cell, self.data, self.device = job, job.cell, data, device
        self.model: LanguageModel | None = None  # the one in hand, for explaining a failure
        self.adaptive = False  # as the last probe found
        self.leader = not distributed.is_initialized() or distributed.get_rank() == 0

    def run(self) -> Record:
        cell, source = self.cell, self.cell.spec.source
        self.job.report("starting", 0)
        if cell.spec.kind == "pretrained":
            return self._score_pretrained()
        self.model_class = load_class(source)
        if source not in built_ins() and cell.spec.code_digest(cell.shown_budget) != cell.code_digest:
            raise CellError("The model's code was edited after this run began. Run the command again.")
        chosen = starting_settings(self.model_class, cell, self.data) | cell.spec.overrides
        settings = resolve_settings(self.model_class, chosen, cell.budget, self.data, cell.spec.rung)
        model = self._build(settings, cell.seed)
        if isinstance(model, CountModel):
            facts = self._count(model)
        else:
            if source not in built_ins():
                self._probe(model.to(self.device), 0)  # before hours are spent on it
            model, facts = self._train(dataclasses.asdict(model.settings))
        self._probe(model, 1)
        return self._score_and_save(model, facts)

    def _build(self, settings: dict[str, Any], seed: int) -> LanguageModel:
        self.model = None
        self.model = build_model(self.model_class, settings, self.data, seed)
        return self.model

    def _probe(self, model: LanguageModel, share: float) -> None:
        cuts = _BUILT_IN_CUTS if is_built_in(model) else _PLUG_IN_CUTS
        self.adaptive = probe(model, self.data.valid.tokens, lambda: self.job.report("probing", share), cuts, share > 0)

    def _count(self, model: CountModel) -> dict[str, Any]:
        self.job.report("counting", 0)
        tracemalloc.start()
        try:
            started = time.perf_counter()
            model.estimate(self.data.train.tokens, self.job.folder)
            seconds, (_, peak) = time.perf_counter() - started, tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        return {
            "kind": "count",
            "tokens_trained": len(self.data.train.tokens),
            "train_seconds": seconds,
            "peak_memory_bytes": peak,
        }

    def _train(self, settings: dict[str, Any]) -> tuple[LanguageModel, dict[str, Any]]:
        cell, runs, notes = self.cell, self.cell.trials + 1, []
        tuning = cell.tuning
        if cell.trials:
            best, tuning = self._tune(settings)
            settings = settings | best
            notes.append("tuned to " + ", ".join(f"{name}={value:g}" for name, value in best.items()))
        model, history = self._fit(settings, cell.seed, self.job.folder, "training", runs - 1, runs)
        if model.settings.batch_tokens < getattr(model.settings, "window", 0):
            notes.append(f"its window is longer than batch_tokens, {model.settings.batch_tokens}, so a step is larger")
        model.notes += notes
        shards = self.job.micro_batches * (distributed.get_world_size() if distributed.is_initialized() else 1)
        return model, {
            **training_costs(model, stream_of(self.data.train, cell.context), history.tokens, shards),
            "tokens_trained": history.tokens,
            "train_seconds": history.seconds,
            "curve": history.curve,
            "precision": training_precision(model, self.device),
            "outside_data": model.outside_data,
            "tuning": tuning,
            "trials": len(tuning["trials"]) if cell.trials else 0,
        }

    def _tune(self, settings: dict[str, Any]) -> tuple[dict[str, float], dict[str, Any]]:
        cell = self.cell

        def search(loss_of: LossOf) -> Search:
            if not cell.spec.search:
                return random_search(settings, cell.trials)
            return bracket_search({"lr": settings["lr"]} if cell.spec.rung else settings, loss_of)

        def valid_loss(trial: dict[str, float], folder: Path, number: int) -> float:
            stage, run = f"trial {number + 1}", min(number, cell.trials - 1)
            return self._fit(settings | trial, TUNING_SEED, folder, stage, run, cell.trials + 1)[1].best_loss

        shared = digest([cell.code_digest, settings, self.data.digest, cell.budget, cell.context])
        trials = Trials(self.job.out / "work" / f"tuning-{shared[:16]}")
        best, tuning = trials.run(search, valid_loss, lambda: self.job.report("waiting for a trial", 0))
        method = "search" if cell.spec.search else "random"
        return best, tuning | {"method": method, "dataset": cell.dataset, "shipped": False}

    def _fit(
        self, settings: dict[str, Any], seed: int, folder: Path, stage: str, run: int, runs: int
    ) -> tuple[TrainableModel, History]:
        cell, budget = self.cell, BUDGETS[self.cell.budget]
        model = self._build(settings, seed)
        assert isinstance(model, TrainableModel)
        epochs = model.settings.epochs if cell.budget != "smoke" else 0
        valid, rung = stream_of(self.data.valid, cell.context), cell.spec.rung
        config = TrainConfig(
            stream_of(self.data.train, cell.context),
            valid.head(_RUNG_VALID_TOKENS) if rung else valid,
            training_tokens(cell.budget, self.data, epochs, rung),
            max(1, round(epochs)) if epochs else allowance_of(cell.budget, rung).checks,
            seed,
            self.device,
            self.job.micro_batches,
            folder,
            self.job.checkpoint_seconds or budget.checkpoint_seconds,
            lambda share: self.job.report(stage, (run + share) / runs),
        )
        return model, train(model, config)

    def _timed_score(self, model: LanguageModel, stream: Stream) -> tuple[Scored, float]:
        started = time.perf_counter()
        scored = score(
            model,
            stream,
            micro_batches=self.job.micro_batches,
            adaptive=self.adaptive,
            on_batch=lambda: self.job.report("scoring", 1),
        )
        return scored, time.perf_counter() - started

    def _protocol(self, model: LanguageModel, scored: Scored) -> dict[str, Any]:
        context_window, counts = scored.context_window, isinstance(model, CountModel)
        reset = (
            "line" if counts or context_window.per_line else "document" if self.cell.context == "document" else "never"
        )
        if context_window.recurrent:
            return {"window": None, "stride": None, "reset": reset}
        # A model that overlaps its rows in training too has a fixed context, which every token gets in full.
        if counts or context_window.train_overlap:
            return {"window": context_window.overlap + (not counts), "stride": 1, "reset": reset}
        return {
            "window": context_window.window,
            "stride": context_window.window - context_window.overlap,
            "reset": reset,
        }

    def _score_held_out(self, model: LanguageModel) -> tuple[Scored, Scored, dict[str, Any]]:
        """Valid, test, and the record's fields that come from using the trained model."""
        data, facets = self.data, facets_of(self.data.folder)
        valid, valid_seconds = self._timed_score(model, stream_of(data.valid, self.cell.context))
        test, test_seconds = self._timed_score(model, stream_of(data.test, self.cell.context))
        test_score = total_in_parts(test.nats, data.test, test_seconds, facets)
        fields = {
            "valid": total(valid.nats, data.valid, valid_seconds),
            "test": test_score,
            "breakdown_blocks": breakdown_blocks(test.nats, test_score, facets),
            "hardware": describe(model.device),
            "device": model.device.type,
        }
        return valid, test, fields | decoding_costs(model, data.valid.tokens, valid.adaptive or test.adaptive)

    def _score_and_save(self, model: LanguageModel, facts: dict[str, Any]) -> Record:
        cell, data = self.cell, self.data
        sample, _ = self._timed_score(model, _sample(data.train))
        valid, test, scores = self._score_held_out(model)
        parameters, non_embedding = model.parameter_counts()
        record = cell.record(
            "ok",
            data,
            settings=dataclasses.asdict(model.settings),
            train=total(sample.nats),
            **scores,
            parameters=parameters,
            non_embedding_parameters=non_embedding,
            width_setting=model.width_setting,
            protocol=self._protocol(model, test),
            adaptive=valid.adaptive or test.adaptive,
            notes=model.notes,
            versions=library_versions() | package_versions(cell.spec.source),
            **facts,
        )
        if not self.leader:
            return record
        self.job.report("saving", 1)
        about = {name: getattr(record, name) for name in ("key", "name", "source", "settings", "dataset", "seed")}
        about |= {"vocab_size": data.vocab_size, "plug_in_version": loaded_version(record.source)}
        return dataclasses.replace(record, size_bytes=self._save_checkpoint(model, about, valid, test))

    def _save_checkpoint(self, model: LanguageModel, about: dict[str, Any], valid: Scored, test: Scored) -> int:
        """Returns the size of the weights, in bytes."""
        with checkpoints.writing(self.job.out, self.cell.slot, about) as folder:
            model.save_weights(folder)
            size = sum(path.stat().st_size for path in folder.iterdir())
            self.data.tokenizer.save(folder)
            np.savez(folder / "losses.npz", valid=valid.nats, test=test.nats)
        return size

    def _score_pretrained(self) -> Record:
        cell, data = self.cell, self.data
        name = cell.spec.source.removeprefix("hf:")
        model = PretrainedModel(name, **cell.spec.overrides).to(self.device)
        (valid, _), (test, line_ends) = (model.encode(documents_of(side)) for side in (data.valid, data.test))
        if cell.context == "stream":
            valid, test = (stream._replace(offsets=stream.offsets[[0, -1]]) for stream in (valid, test))
        model.check(valid.tokens, lambda: self.job.report("probing", 0))
        (on_valid, valid_seconds), (on_test, test_seconds) = (self._timed_score(model, side) for side in (valid, test))
        parameters, non_embedding = model.parameter_counts()
        own_tokens = {"valid": len(valid.tokens), "test": len(test.tokens)}
        info = dataclasses.replace(
            data_info(data),
            digest=data.text_digest,
            vocab_size=model.vocab_size,
            lossless=True,
            unknown_rate=0.0,
            tokens=own_tokens,
        )
        record = cell.record(
            "ok",
            data,
            settings=dataclasses.asdict(model.settings) | {"revision": model.revision},
            valid=total(on_valid.nats, data.valid, valid_seconds),
            test=total_in_parts(on_test.nats, data.test, test_seconds, {}, line_ends),
            parameters=parameters,
            non_embedding_parameters=non_embedding,
            size_bytes=4 * parameters,
            hardware=describe(model.device),
            device=model.device.type,
            protocol=self._protocol(model, on_test),
            outside_data="pretrained on text that may hold this test set",
            versions=library_versions(),
        )
        return dataclasses.replace(record, data=info)


def _sample(side: Side) -> Stream:
    """Whole lines from evenly spaced places, to show how far train's perplexity lies below test's."""
    places, length = _TRAIN_SAMPLE
    pieces = []
    for start in range(0, len(side.tokens), max(length, len(side.tokens) // places)):
        piece = np.asarray(side.tokens[start : start + length])
        ends = np.flatnonzero(piece == END)
        if len(ends) > 1:
            pieces.append(piece[ends[0] + 1 : ends[-1] + 1])
    pieces = pieces or [np.append(side.tokens[:length], END)]
    return Stream(np.concatenate(pieces), np.cumsum([0, *map(len, pieces)]))


def check_settings(spec: ModelSpec) -> None:
    """Raises if a setting is unknown or out of range."""
    model_class = PretrainedModel if spec.kind == "pretrained" else load_class(spec.source)
    build_settings(model_class.Settings, spec.overrides, spec.model)
