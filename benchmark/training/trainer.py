"""Trains one neural model on its token budget with Lightning, resumably, and keeps the weights best on valid."""

import math
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy
from torch import Tensor, distributed

from benchmark.datamodules.batches import Batch, Stream, TrainingBatches
from benchmark.errors import NotFinite
from benchmark.models.base.trainable import TrainableModel
from benchmark.models.optim.precision import has_fast_bf16
from benchmark.scoring.scorer import score
from benchmark.training.resume import Snapshots

_STEPS_BETWEEN_GPU_SYNCS = 50


@dataclass
class TrainConfig:
    """What to train on, and where."""

    train: Stream
    valid: Stream
    tokens: int
    checks: int
    seed: int = 0
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    parts: int = 1  # micro-batches in a step
    snapshots: Snapshots | None = None
    snapshot_seconds: float = math.inf
    report: Callable[[float], None] = lambda share: None


@dataclass
class History:
    step: int = 0
    tokens: int = 0
    seconds: float = 0.0  # of training alone: scoring and snapshots are not charged to the model
    curve: list[dict[str, Any]] = field(default_factory=list)
    best_loss: float = math.inf
    best_weights: dict[str, Tensor] = field(default_factory=dict)


def training_precision(model: TrainableModel, device: torch.device) -> str:
    chosen = model.settings.precision
    return chosen if chosen != "auto" else "bf16" if has_fast_bf16(device.type) else "fp32"


def train(model: TrainableModel, config: TrainConfig) -> History:
    shared = distributed.is_initialized()
    rank, world = (distributed.get_rank(), distributed.get_world_size()) if shared else (0, 1)
    coach = _Coach(model, config, rank, world)
    if coach.history.tokens < config.tokens:
        batches = TrainingBatches(
            config.train,
            model.context_window,
            model.settings.batch_tokens,
            config.tokens,
            config.seed,
            coach.history.step,
            config.parts,
            rank,
            world,
        )
        if model.settings.compile:
            eager, compiled = model.features, torch.compile(model.features)
            model.features = lambda *args: (compiled if model.training else eager)(*args)  # type: ignore[method-assign]
        device = config.device
        pl.Trainer(
            accelerator=device.type,
            devices=1 if device.type != "cuda" else [device.index or 0],
            num_nodes=world,  # each rank is a process that the harness started, with one device
            strategy=DDPStrategy(find_unused_parameters=True) if shared else "auto",
            plugins=[LightningEnvironment()],  # the harness, not Lightning, deals with a cluster
            precision="bf16-mixed" if training_precision(model, device) == "bf16" else "32-true",
            max_epochs=1,
            accumulate_grad_batches=config.parts,
            callbacks=[coach],
            limit_val_batches=0,
            use_distributed_sampler=False,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        ).fit(model, batches)
        vars(model).pop("features", None)
    if coach.history.tokens != config.tokens:
        raise RuntimeError(f"Training stopped after {coach.history.tokens:,} of its {config.tokens:,} tokens.")
    model.load_state_dict(coach.history.best_weights)
    model.to(config.device)
    return coach.history


class _Coach(pl.Callback):
    """Seeds each step, scores valid at fixed points of the budget, and takes snapshots."""

    def __init__(self, model: TrainableModel, config: TrainConfig, rank: int, world: int) -> None:
        self.model, self.config, self.rank, self.world = model, config, rank, world
        self.saved = config.snapshots.load() if config.snapshots else None
        self.history = History(**self.saved["history"]) if self.saved else History()
        self.loss_sum, self.loss_steps = torch.zeros(()), 0
        self.sync_every = 1 if config.device.type == "cpu" else _STEPS_BETWEEN_GPU_SYNCS
        if self.saved:
            sums, self.loss_steps = self.saved["running_loss"]
            self.loss_sum += sums[rank] if len(sums) == world else sum(sums) / len(sums)
            model.load_state_dict(self.saved["weights"])
            model.on_load_checkpoint(self.saved)

    def on_train_start(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        self.loss_sum = self.loss_sum.to(model.device)
        if self.saved:
            for owner, state in zip(_stateful(trainer), self.saved["optimizers"], strict=True):
                owner.load_state_dict(state)
            if self.saved["lanes"]:
                self._deal_lanes(self.saved["lanes"])
            self.saved = None
        self.started = self.last_snapshot = time.perf_counter()

    def _deal_lanes(self, states: list[Tensor]) -> None:
        """Gives each micro-batch the state of its own lanes, however they were shared when it was saved."""
        model, shares = self.model, self.config.parts * self.world
        lanes = max(
            1, model.settings.batch_tokens // (model.context_window.train_window or model.context_window.window)
        )
        padded = [torch.cat([x[:lanes], x.new_zeros(-lanes % shares, *x.shape[1:])]) for x in states]
        model.hidden_states = {
            part: tuple(x[part * self.world + self.rank :: shares].contiguous().to(model.device) for x in padded)
            for part in range(self.config.parts)
        }

    def on_train_batch_start(self, trainer: pl.Trainer, model: pl.LightningModule, batch: Batch, index: int) -> None:
        # Dropout then depends on the step alone, and a resumed run draws the same masks.
        seed = hash((self.config.seed, batch.step, batch.part, self.rank)) % 2**32
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if model.device.type == "cuda":
            torch.cuda.default_generators[model.device.index].manual_seed(seed)
        elif model.device.type == "mps":
            torch.mps.manual_seed(seed)
        self.batch = batch

    def on_before_backward(self, trainer: pl.Trainer, model: pl.LightningModule, loss: Tensor) -> None:
        self.loss_sum += self.model.step_loss
        self.loss_steps += 1
        if self.batch.step % self.sync_every == 0 and not self.loss_sum.isfinite():
            raise self._not_finite()

    def on_train_batch_end(
        self, trainer: pl.Trainer, model: pl.LightningModule, outputs: Any, batch: Batch, index: int
    ) -> None:
        config, history = self.config, self.history
        if batch.part < config.parts - 1:
            return
        before, history.tokens, history.step = history.tokens, batch.seen, batch.step + 1
        config.report(batch.seen / config.tokens)

        def passes(marks: int) -> bool:
            return batch.seen * marks // config.tokens > before * marks // config.tokens

        if passes(config.checks * 8):
            self._add_point(check=passes(config.checks))
        finished = batch.seen == config.tokens
        if config.snapshots and (finished or (history.step % self.sync_every == 0 and self._snapshot_due(trainer))):
            self._snapshot(trainer, config.snapshots)

    def _not_finite(self) -> NotFinite:
        return NotFinite(f"The training loss is not finite at step {self.batch.step + 1}.", self.batch.inputs)

    def _stop_clock(self) -> None:
        if self.model.device.type == "cuda":
            torch.cuda.synchronize(self.model.device)
        elif self.model.device.type == "mps":
            torch.mps.synchronize()
        self.history.seconds += time.perf_counter() - self.started

    def _add_point(self, check: bool) -> None:
        config, history = self.config, self.history
        self._stop_clock()
        if self.world > 1:
            distributed.all_reduce(self.loss_sum)
        loss = float(self.loss_sum) / self.loss_steps / self.world
        if not math.isfinite(loss):
            raise self._not_finite()
        self.loss_sum, self.loss_steps = torch.zeros_like(self.loss_sum), 0
        point = {"tokens": history.tokens, "seconds": history.seconds, "train_loss": loss, "valid_loss": None}
        if check:
            share = history.tokens / config.tokens
            if self.world > 1:  # running statistics differ among the ranks, which must all score one model
                for buffer in self.model.buffers():
                    distributed.broadcast(first := buffer.contiguous(), 0)
                    if first is not buffer:
                        buffer.copy_(first)
            with self.model.averaged():
                scored = score(self.model, config.valid, parts=config.parts, on_batch=lambda: config.report(share))
                point["valid_loss"] = valid = float(np.mean(scored.nats))
                if valid < history.best_loss or not history.best_weights:
                    history.best_loss = valid
                    history.best_weights = {key: x.detach().cpu().clone() for key, x in self.model.state_dict().items()}
            self.model.note_valid_loss(valid)
        history.curve.append(point)
        self.started = time.perf_counter()

    def _snapshot_due(self, trainer: pl.Trainer) -> bool:
        due = time.perf_counter() - self.last_snapshot >= self.config.snapshot_seconds
        return trainer.strategy.broadcast(due) if self.world > 1 else due

    def _snapshot(self, trainer: pl.Trainer, snapshots: Snapshots) -> None:
        self._stop_clock()
        own = {part: [x.cpu() for x in state or ()] for part, state in self.model.hidden_states.items()}
        ranks = [(self.loss_sum.cpu(), own)] * self.world
        if self.world > 1:
            distributed.all_gather_object(ranks, ranks[0])
        if self.rank == 0:
            shares = [lanes[part] for part in sorted(own) for _, lanes in ranks]
            state = {
                "history": vars(self.history),
                "running_loss": ([loss_sum for loss_sum, _ in ranks], self.loss_steps),
                "weights": self.model.state_dict(),
                "optimizers": [owner.state_dict() for owner in _stateful(trainer)],
                "lanes": [torch.stack(dealt, 1).flatten(0, 1) for dealt in zip(*shares, strict=True)],
            }
            self.model.on_save_checkpoint(state)
            snapshots.save(state)
        self.started = self.last_snapshot = time.perf_counter()


def _stateful(trainer: pl.Trainer) -> list[Any]:
    return [*trainer.optimizers, *(config.scheduler for config in trainer.lr_scheduler_configs)]
