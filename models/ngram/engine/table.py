"""An estimated n-gram model: its arrays, the probabilities that they stand for, and their files."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from benchmark.errors import ModelError
from benchmark.models.ngram.engine.levels import Level
from benchmark.models.ngram.engine.trie import Trie

MANIFEST = "counts.json"  # lists the arrays, each of which has a .npy file


@dataclass(frozen=True)
class NgramTable:
    """With h' for the context h less its first word, and the uniform distribution below the unigrams:

    if it interpolates, p(w | h) = weight(h w) + backoff(h) p(w | h');
    if not,             p(w | h) = weight(h w) where train holds `h w`, and else backoff(h) p(w | h').

    A context that train does not hold leaves p(w | h') as it is. `contexts` are rows of `Trie.contexts`.
    """

    trie: Trie
    levels: list[Level]
    interpolates: bool

    @cached_property
    def _unigram_log_probs(self) -> np.ndarray:
        weights, backoffs = self.levels[0]
        return _log(weights.astype(np.float64) + float(backoffs[0]) / len(weights))

    def target_log_probs(self, contexts: np.ndarray, targets: np.ndarray) -> np.ndarray:
        result = self._unigram_log_probs[targets]
        for level in range(1, contexts.shape[1]):
            result += self._log_backoffs(level, contexts[:, level])
            rows = self.trie.find(level, contexts[:, level], targets)
            seen = np.flatnonzero(rows >= 0)
            result[seen] = self._combine(_log(self.levels[level].weights[rows[seen]]), result[seen])
        return result

    def log_probs(self, contexts: np.ndarray) -> np.ndarray:
        # Each level is scaled by the factors of all above it at once, so that the vocabulary is passed over once.
        above = np.zeros(contexts.shape)
        for level in range(contexts.shape[1] - 1, 0, -1):
            above[:, level - 1] = above[:, level] + self._log_backoffs(level, contexts[:, level])
        result = above[:, :1] + self._unigram_log_probs
        for level in range(1, contexts.shape[1]):
            owners, rows = self.trie.followers(level, contexts[:, level])
            cells = owners, self.trie.words(level, rows)
            result[cells] = self._combine(_log(self.levels[level].weights[rows]) + above[owners, level], result[cells])
        return result

    def arrays(self) -> dict[str, np.ndarray]:
        named: dict[str, np.ndarray] = {}
        for length, (keys, (weights, backoffs)) in enumerate(zip(self.trie.keys, self.levels, strict=True), 1):
            named |= {f"keys-{length}": keys, f"weights-{length}": weights, f"backoffs-{length}": backoffs}
        return named

    @classmethod
    def from_arrays(cls, named: Mapping[str, np.ndarray], interpolates: bool) -> "NgramTable":
        lengths = range(1, len(named) // 3 + 1)
        levels = [Level(named[f"weights-{length}"], named[f"backoffs-{length}"]) for length in lengths]
        return cls(Trie([named[f"keys-{length}"] for length in lengths]), levels, interpolates)

    def _log_backoffs(self, level: int, contexts: np.ndarray) -> np.ndarray:
        result = np.zeros(len(contexts))
        seen = np.flatnonzero(contexts >= 0)
        result[seen] = _log(self.levels[level].backoffs[contexts[seen]])
        return result

    def _combine(self, own: np.ndarray, backed_off: np.ndarray) -> np.ndarray:
        return np.logaddexp(own, backed_off) if self.interpolates else own


def _log(values: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(values, dtype=np.float64)


def save_arrays(folder: Path, arrays: Mapping[str, np.ndarray], facts: Mapping[str, Any]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, values in arrays.items():
        partial = folder / f"{name}.partial"  # `values` may be mapped from the file that it replaces
        with partial.open("wb") as file:
            np.save(file, values, allow_pickle=False)
        partial.replace(folder / f"{name}.npy")
    (folder / MANIFEST).write_text(json.dumps({"facts": facts, "arrays": list(arrays)}, indent=1), encoding="utf-8")


def load_arrays(folder: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    path = folder / MANIFEST
    try:
        manifest = json.loads(path.read_text(encoding="utf-8"))
        facts, arrays = dict(manifest["facts"]), {}
        for name in manifest["arrays" if "arrays" in manifest else "checksums"]:  # the second is format 1
            path = folder / f"{name}.npy"
            arrays[name] = np.asarray(np.lib.format.open_memmap(path, "r"))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ModelError(f"{path} is missing or damaged ({error}). Train the model again with `run`.") from None
    return arrays, facts
