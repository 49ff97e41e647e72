"""What a cell can be asked to compute. A task's seeds in one place make a row of the board."""

from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import msgspec
from msgspec.structs import replace

from benchmark.budgets import Budget
from benchmark.common.source import BUILT_IN, MIXTURE, Source
from benchmark.datamodules.storage.cache import file_digest
from benchmark.errors import UsageError
from benchmark.records.record import Record
from benchmark.registry.plugins import kind_of
from benchmark.registry.revisions import joined, model_revisions, pretrained_revisions, revision

CONTROLS: tuple[str, ...] = ("cache", "dynamic")
Tuning = int | Literal["search", "lr"]
"""A number of random trials, a search of all the tuned settings, or a search of the learning rate alone."""

_USUAL_TRIALS = {"search": 11, "lr": 3}
_SCORING_EPOCHS, _COUNTING_EPOCHS = 0.2, 0.02  # about what they cost, in epochs of training


class Task(msgspec.Struct, frozen=True, tag=True):
    model: str
    source: Source
    overrides: dict[str, Any] = {}
    variant: str = ""  # the label of what --set and --tune changed
    inputs: "tuple[AnyTask, ...]" = ()  # the tasks whose checkpoints it reads

    runner: ClassVar[str]  # the class that computes it, named and not imported, since planning must not import torch
    needs_worker: ClassVar[bool] = True

    @classmethod
    def of(cls, record: Record) -> Self | None:
        """The task that gave a record, if it was of this type."""
        raise NotImplementedError

    def code(self, budget: Budget) -> str:
        """An id of the code that its result depends on."""
        raise NotImplementedError

    @property
    def name(self) -> str:
        return f"{self.model}[{self.variant}]" if self.variant else self.model

    @property
    def label(self) -> str:
        return self.name

    @property
    def plan_label(self) -> str:
        """Tasks that share it are listed together."""
        return self.label

    @property
    def kind(self) -> str:
        return kind_of(self.source)

    @property
    def runs_users_code(self) -> bool:
        return not self.source.is_built_in

    @property
    def is_seeded(self) -> bool:
        return self.kind == "neural" or any(task.is_seeded for task in self.inputs)

    @property
    def trials(self) -> int:
        """For a search, about how many it will take."""
        return 0

    def choices(self) -> dict[str, Any]:
        """What its result depends on, besides its name, code and inputs. A file counts by its content, in `code`."""
        return {name: value for name, value in self.overrides.items() if name != "vectors"}

    def budget_under(self, budget: Budget) -> Budget:
        """It leaves the run's budget if one of its inputs does."""
        return next((own for task in self.inputs if (own := task.budget_under(budget)).is_recipe), budget)

    def work(self, train_tokens: int, budget_tokens: int) -> float:
        """A rough cost, in tokens of training."""
        return _SCORING_EPOCHS * train_tokens

    def record_fields(self) -> dict[str, Any]:
        fields = {"model": self.model, "variant": self.variant, "kind": self.kind, "overrides": self.overrides}
        return fields | {"source": str(self.source), "baseline": not self.runs_users_code}


class Train(Task, frozen=True):
    """Trains a neural model, or counts n-grams, and scores it."""

    tuning: Tuning = 0

    runner = "benchmark.pipeline.train_run:TrainRun"

    @classmethod
    def of(cls, record: Record) -> Self:
        tuning: Tuning = record.trials
        if record.trials and record.tuning.get("method") == "search":
            tuning = "lr" if record.rung else "search"
        return cls(record.model, Source.parse(record.source), record.overrides, record.variant, tuning=tuning)

    def code(self, budget: Budget) -> str:
        ids = model_revisions(self.source, budget.presets)
        if self.tuning:
            ids.append(revision("tuning"))
        if vectors := self.overrides.get("vectors"):
            ids.append(file_digest(Path(vectors)))
        return joined(ids)

    @property
    def trials(self) -> int:
        return self.tuning if isinstance(self.tuning, int) else _USUAL_TRIALS[self.tuning]

    @property
    def searches(self) -> bool:
        return isinstance(self.tuning, str)

    def tuned(self, tuning: Tuning) -> Self:
        """A row of its own. A count model has nothing to tune."""
        if not tuning or self.kind != "neural":
            return self
        label = f"tune={tuning}" if isinstance(tuning, int) else "tuned"
        return replace(self, variant=f"{self.variant},{label}" if self.variant else label, tuning=tuning)

    def choices(self) -> dict[str, Any]:
        return {"overrides": super().choices(), "tuning": self.tuning}

    def budget_under(self, budget: Budget) -> Budget:
        epochs = self.overrides.get("epochs")
        return budget.with_own_epochs(epochs) if epochs and isinstance(epochs, int | float) else budget

    def work(self, train_tokens: int, budget_tokens: int) -> float:
        return budget_tokens * (1 + self.trials) if self.kind == "neural" else _COUNTING_EPOCHS * train_tokens

    def record_fields(self) -> dict[str, Any]:
        tuning = {"method": "search"} if self.searches else {}
        return super().record_fields() | {"trials": self.trials, "tuning": tuning}


class Pretrained(Task, frozen=True):
    """Scores a Hugging Face model as it is."""

    runner = "benchmark.pipeline.pretrained_run:PretrainedRun"

    @classmethod
    def of(cls, record: Record) -> Self | None:
        if record.kind != "pretrained":
            return None
        return cls(record.model, Source.parse(record.source), record.overrides, record.variant)

    def code(self, budget: Budget) -> str:
        return joined(pretrained_revisions(self.source))


class Control(Task, frozen=True):
    """Scores a trained model again, with a cache or with dynamic evaluation."""

    control: str = "cache"

    runner = "benchmark.pipeline.control_run:ControlRun"

    @classmethod
    def on(cls, base: "AnyTask", control: str) -> Self:
        model = f"{base.model}+{control}"
        if base.kind == "pretrained" or (control, base.kind) == ("dynamic", "count"):
            served = "neural models" if control == "dynamic" else "models"
            raise UsageError(f"There is no {model}: +{control} is for the {served} that are trained here.")
        return cls(model, base.source, base.overrides, base.variant, (base,), control)

    @classmethod
    def of(cls, record: Record) -> Self | None:
        if not record.control:
            return None
        base = replace(Train.of(record), model=record.model.removesuffix(f"+{record.control}"))
        return cls.on(base, record.control)

    def code(self, budget: Budget) -> str:
        return joined([self.inputs[0].code(budget), revision(self.control)])

    def record_fields(self) -> dict[str, Any]:
        return self.inputs[0].record_fields() | {"model": self.model, "control": self.control}


class LimitContext(Task, frozen=True):
    """Scores a trained model again, with a set length of context: a point of its context curve."""

    length: int = 0

    runner = "benchmark.pipeline.context_run:ContextRun"

    @classmethod
    def on(cls, base: "AnyTask", length: int) -> Self:
        return cls(base.model, base.source, base.overrides, base.variant, (base,), length)

    @classmethod
    def of(cls, record: Record) -> Self | None:
        if not record.context_length:
            return None
        return cls.on(Control.of(record) or Train.of(record), record.context_length)

    def code(self, budget: Budget) -> str:
        return joined([self.inputs[0].code(budget), revision("context")])

    @property
    def label(self) -> str:
        return f"{self.name} with a context of {self.length}"

    @property
    def plan_label(self) -> str:
        return f"context lengths of {self.name}"

    def record_fields(self) -> dict[str, Any]:
        return self.inputs[0].record_fields() | {"context_length": self.length}


class Mix(Task, frozen=True):
    """Interpolates trained rows."""

    runner = "benchmark.pipeline.mixtures:MixtureRun"
    needs_worker = False

    @classmethod
    def on(cls, parts: "tuple[AnyTask, ...]") -> Self:
        name = "+".join(part.name for part in parts)
        return cls(name, Source(MIXTURE, name), inputs=parts)

    @classmethod
    def of(cls, record: Record) -> Self | None:
        """Without its inputs, which a record knows by their keys alone."""
        return cls(record.model, Source.parse(record.source)) if record.kind == "mixture" else None

    def code(self, budget: Budget) -> str:
        return revision("mixture")


AnyTask = Mix | LimitContext | Control | Pretrained | Train  # in the order in which they are offered a record
ModelTask = Train | Pretrained


def built_in_task(name: str) -> Train:
    return Train(name, Source(BUILT_IN, name))


def model_task(model: str, source: Source, overrides: dict[str, Any] | None = None) -> ModelTask:
    return (Pretrained if kind_of(source) == "pretrained" else Train)(model, source, overrides or {})


def task_of(record: Record) -> AnyTask:
    return next(task for kind in AnyTask.__args__ if (task := kind.of(record)))
