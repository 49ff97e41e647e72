"""A cell: one model, on one dataset, with one seed."""

import dataclasses
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from benchmark import __version__
from benchmark.allowances import RECIPE
from benchmark.datamodules.storage.prepared import Prepared
from benchmark.records.record import DataInfo, Record, slot_name
from benchmark.registry.builtin import built_ins
from benchmark.registry.plugins import kind_of
from benchmark.registry.revisions import SCORER_VERSION, Code, code_digest

CONTROLS: tuple[str, ...] = ("cache", "dynamic")
_USUAL_SEARCH_TRIALS = 11
_USUAL_RUNG_TRIALS = 3


@dataclass(frozen=True)
class ModelSpec:
    """A model with its settings. Its seeds on one dataset make a row of the board."""

    model: str
    source: str  # a built-in's name, or as `registry.identify` spells it
    overrides: dict[str, Any] = field(default_factory=dict)
    variant: str = ""  # the label of what --set and --tune changed
    trials: int = 0  # of tuning; for a search, about how many it will take
    search: bool = False
    control: str = ""  # one of CONTROLS, which also ends `model`
    context_length: int = 0
    rung: int = 0

    @classmethod
    def of(cls, record: Record) -> "ModelSpec":
        search = bool(record.trials) and record.tuning.get("method") == "search"
        trials = _USUAL_RUNG_TRIALS if record.rung else _USUAL_SEARCH_TRIALS if search else record.trials
        derivation = record.control, record.context_length, record.rung
        return cls(record.model, record.source, record.overrides, record.variant, trials, search, *derivation)

    def with_control(self, control: str) -> "ModelSpec":
        return dataclasses.replace(self, model=f"{self.model}+{control}", control=control)

    def at_rung(self, rung: int, settings: dict[str, Any]) -> "ModelSpec":
        """A rung searches the learning rate alone, from these settings."""
        overrides = self.overrides | settings
        return dataclasses.replace(self, overrides=overrides, trials=_USUAL_RUNG_TRIALS, search=True, rung=rung)

    @property
    def base(self) -> "ModelSpec | None":
        """The row whose trained model this one scores again, if it trains none of its own."""
        if self.context_length:
            return dataclasses.replace(self, context_length=0)
        model = self.model.removesuffix(f"+{self.control}")
        return dataclasses.replace(self, model=model, control="") if self.control else None

    def code(self, budget: str) -> Code:
        return Code(self.source, budget, bool(self.trials), self.control, bool(self.context_length), self.rung)

    def code_digest(self, budget: str) -> str:
        return code_digest(self.code(budget))

    def with_search(self) -> "ModelSpec":
        if self.kind != "neural":
            return self
        variant = f"{self.variant},tuned" if self.variant else "tuned"
        return dataclasses.replace(self, variant=variant, trials=_USUAL_SEARCH_TRIALS, search=True)

    @property
    def name(self) -> str:
        return f"{self.model}[{self.variant}]" if self.variant else self.model

    @property
    def kind(self) -> str:
        return kind_of(self.source)


@dataclass(frozen=True)
class Cell:
    spec: ModelSpec
    dataset: str
    split: str
    tokenizer: str
    budget: str
    context: str
    seed: int = 0
    trials: int = 0
    data_folder: str = ""
    code_digest: str = ""
    key: str = ""
    work: float = 0.0  # a rough cost, for ordering cells and for the time left
    command: str = ""
    tuning: dict[str, Any] = field(default_factory=dict)  # the shipped search that a baseline's settings come from
    split_id: str = ""  # what the result is stored under, if not `split`
    run_id: str = field(default="", compare=False)
    base_slot: str = ""  # of the cell of `spec.base`
    base_key: str = ""

    @property
    def shown_budget(self) -> str:
        return RECIPE if self.spec.overrides.get("epochs") and self.budget != "smoke" else self.budget

    @property
    def _place(self) -> dict[str, Any]:
        """Where the result stands on the board."""
        return {
            "model": self.spec.model,
            "variant": self.spec.variant,
            "dataset": self.dataset,
            "split": self.split,
            "tokenizer": "own" if self.spec.kind == "pretrained" else self.tokenizer,
            "budget": self.shown_budget,
            "context": self.context,
            "seed": self.seed,
            "context_length": self.spec.context_length,
            "rung": self.spec.rung,
        }

    @property
    def slot(self) -> str:
        place: dict[str, Any] = {**self._place, "split": self.split_id or self.split}
        return slot_name(**place)

    @property
    def label(self) -> str:
        details = {"context of": self.spec.context_length, "rung": self.spec.rung, "seed": self.seed}
        return f"{self.spec.name} on {self.dataset}" + "".join(f", {word} {n}" for word, n in details.items() if n)

    def record(self, status: str, data: Prepared | None, **fields: Any) -> Record:
        known: dict[str, Any] = {
            "key": self.key,
            "split_id": self.split_id,
            "kind": self.spec.kind,
            "status": status,
            "scorer_version": SCORER_VERSION,
            "code_digest": self.code_digest,
            "source": self.spec.source,
            "overrides": self.spec.overrides,
            "trials": self.trials,
            "tuning": {"method": "search"} if self.spec.search else {},
            "baseline": self.spec.source in built_ins(),
            "data": data and data_info(data),
            "command": self.command,
            "run_id": self.run_id,
            "control": self.spec.control,
            "pplboard_version": __version__,
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
        }
        return Record(**(self._place | known | fields))

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Cell":
        return dataclasses.replace(cls(**value), spec=ModelSpec(**value["spec"]))


def version_of(key: str) -> str:
    """What the keys of one row's seeds have in common."""
    return key.partition("-")[0]


def data_info(data: Prepared) -> DataInfo:
    sides = {"train": data.train, "valid": data.valid, "test": data.test}
    return DataInfo(
        digest=data.digest,
        text_digest=data.text_digest,
        vocab_size=data.vocab_size,
        lossless=data.lossless,
        unknown_rate=data.test.unknown_rate,
        tokens={name: len(side.tokens) for name, side in sides.items()},
        documents={name: len(side.articles) - 1 for name, side in sides.items()},
        audit={
            check: {part: data.audit[check][part] for part in ("status", "evidence")}
            for check in ("time", "articles", "duplicates")
        },
        fallback_reason=data.fallback_reason,
        notes=list(data.notes),
    )
