"""What the count models share. Each of them adds only its rule for turning counts into weights."""

import dataclasses
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from benchmark.common.context_window import ContextWindow
from benchmark.errors import ModelError
from benchmark.models.base.language_model import END, LanguageModel, State
from benchmark.models.base.settings import NonNegative, Positive, require
from benchmark.models.ngram.arpa import write_arpa
from benchmark.models.ngram.engine.counting import count_ngrams, longest_line
from benchmark.models.ngram.engine.levels import Counts, Level
from benchmark.models.ngram.engine.table import NgramTable, load_arrays, save_arrays
from benchmark.models.ngram.engine.workspace import Workspace, available_memory


class CountModel(LanguageModel):
    """An n-gram model that is estimated from counts, in one go. Its context restarts at every line."""

    interpolates: ClassVar[bool] = True  # see NgramTable
    counts_continuations: ClassVar[bool] = False  # see count_ngrams
    precision: ClassVar[type] = np.float32  # of the stored weights; arithmetic is in float64

    @dataclass(frozen=True)
    class Settings(LanguageModel.Settings):
        order: Positive[int] = 3  # words in the longest n-gram
        memory_gb: NonNegative[float] = 0.0  # past this, estimation works on disk; 0 takes half of the memory at hand

    settings: Settings
    _table: NgramTable | None = None

    def smooth(self, counts: Counts, tokens: np.ndarray) -> list[Level]:
        """The model's weights for each level of `counts`, which were taken from `tokens`."""
        raise NotImplementedError

    def note_fixed_discount(self, method: str, orders: list[str], discount: float) -> None:
        if orders:
            problem = f"{method} discounts cannot be estimated for {', '.join(orders)}"
            self.notes.append(f"{problem}: fell back to a fixed discount of {discount}.")

    def estimate(self, tokens: np.ndarray, work_dir: Path | None = None) -> None:
        """Learns from the whole train side, in which END ends every line. `work_dir` takes what memory cannot."""
        tokens = np.ascontiguousarray(tokens)
        require(tokens.ndim == 1 and len(tokens) > 0, "There is no text to count. Give one non-empty row of token ids.")
        self._check_ids(tokens)
        require(tokens[-1] == END, f"The last line of the text is not ended. End every line with the id {END}.")
        # With its start marker a line holds one more token. A last, empty level stands for all that are longer.
        order = min(self.settings.order, longest_line(tokens) + 2)
        memory = int(self.settings.memory_gb * 1e9) or available_memory() // 2
        largest_result = len(tokens) * (order - 1) * (8 + 4 + 2 * np.dtype(self.precision).itemsize)
        self._table = None
        self.notes.clear()
        try:
            with ExitStack() as open_files:
                space = Workspace(memory, largest_result, work_dir, open_files)
                counts = count_ngrams(tokens, self.vocab_size, order, self.counts_continuations, space)
                self._table = NgramTable(counts.trie, self.smooth(counts, tokens), self.interpolates)
        except OSError as error:
            raise ModelError(
                f"The counts may not fit in {memory / 1e9:.3g} GB of memory, and cannot be written to "
                f"{work_dir or tempfile.gettempdir()} ({error.strerror}). Make room there for up to "
                f"{largest_result / 1e9:.3g} GB, raise {self.name}.memory_gb, or lower {self.name}.order."
            ) from None

    @property
    def table(self) -> NgramTable:
        if self._table is None:
            raise ModelError(f"{self.name} has no counts yet. Call `estimate`, fit it with a Trainer, or load it.")
        return self._table

    @property
    def context_window(self) -> ContextWindow:
        return ContextWindow(window=max(128, 2 * self.settings.order), overlap=self.settings.order - 1)

    def features(self, tokens: Tensor, state: State = None) -> tuple[Tensor, State]:
        """Where the table keeps each position's contexts, from the empty one to the longest."""
        ids = tokens.cpu().numpy()
        self._check_ids(ids)
        return torch.from_numpy(self.table.trie.contexts(ids)), None

    def log_probs(self, features: Tensor) -> Tensor:
        return torch.from_numpy(self.table.log_probs(features.cpu().numpy()))

    def target_log_probs(self, features: Tensor, targets: Tensor) -> Tensor:
        ids = targets.cpu().numpy()
        self._check_ids(ids)
        return torch.from_numpy(self.table.target_log_probs(features.cpu().numpy(), ids))

    def parameter_counts(self) -> tuple[int, int]:
        """The number of n-grams stored, both times: there are no embeddings."""
        ngrams = sum(len(keys) for keys in self.table.trie.keys)
        return ngrams, ngrams

    def write_arpa(self, path: Path, pieces: list[str]) -> None:
        """Exports the model. `pieces` spells each id."""
        write_arpa(self.table, Path(path), pieces)

    def save_weights(self, folder: Path) -> None:
        save_arrays(folder, self.table.arrays(), self._facts())

    def load_weights(self, folder: Path) -> None:
        self._restore(*load_arrays(folder), source=str(folder))

    # The rest serves a user's own Trainer.
    def on_fit_start(self) -> None:
        prepared = getattr(getattr(self.trainer, "datamodule", None), "prepared", None)
        if prepared is None:
            raise ModelError(
                f"{self.name} counts the whole train side at once. Give `fit` one of pplboard's DataModules, "
                "or call `estimate(tokens)`."
            )
        self.estimate(prepared.train.tokens, Path(self.trainer.default_root_dir))

    def training_step(self, batch: Any, batch_idx: int) -> None:
        self.trainer.should_stop = True  # one empty step, because Lightning saves no checkpoint at step 0

    def configure_optimizers(self) -> None:
        return None

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # the counts stay on the CPU

    def get_extra_state(self) -> dict[str, Any]:
        arrays = {} if self._table is None else self._table.arrays()
        tensors = {name: torch.from_numpy(np.require(values, requirements="W")) for name, values in arrays.items()}
        return {"arrays": tensors, "facts": self._facts()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        arrays = {name: tensor.cpu().numpy() for name, tensor in state["arrays"].items()}
        self._restore(arrays, state["facts"], source="the checkpoint")

    def _facts(self) -> dict[str, Any]:
        return {"identity": self._identity(), "notes": list(self.notes)}

    def _identity(self) -> dict[str, Any]:
        settings = {key: value for key, value in dataclasses.asdict(self.settings).items() if key != "memory_gb"}
        return {"model": self.name, "vocab_size": self.vocab_size, **settings}

    def _restore(self, arrays: Mapping[str, np.ndarray], facts: Mapping[str, Any], source: str) -> None:
        require(
            facts.get("identity") == self._identity(),
            f"The counts in {source} are those of {facts.get('identity')}, not {self._identity()}. "
            "Build the model with the same settings, or train it again with `run`.",
        )
        self._table = NgramTable.from_arrays(arrays, self.interpolates) if arrays else None
        self.notes = list(facts.get("notes", []))

    def _check_ids(self, ids: np.ndarray) -> None:
        require(ids.dtype.kind in "iu", f"Token ids are whole numbers, but these are {ids.dtype}. Convert them first.")
        if ids.size and not 0 <= ids.min() <= ids.max() < self.vocab_size:
            raise ModelError(
                f"Token ids run from {ids.min()} to {ids.max()}, but {self.name} has {self.vocab_size} words. "
                "Build it with the vocabulary size of the tokenizer that made them."
            )
