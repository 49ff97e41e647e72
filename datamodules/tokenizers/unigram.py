"""Trains a unigram subword model (Kudo 2018): expectation-maximisation, and pruning of the least useful pieces.

The trainer in `tokenizers` walks hash tables in a random order, so two of its runs differ. This one does not.
"""

from collections import Counter

import numpy as np

from benchmark.datamodules.arrays import offsets_of

LONGEST_PIECE = 16
SEEDS_PER_PIECE = 25
KEPT_PER_ROUND = 0.75
_DECIMALS = 6  # rounding hides the last bits, in which machines differ


class _Lattice:
    """Every way to spell each text in pieces. A node is a position in a text; an edge is a piece."""

    def __init__(self, texts: list[str], pieces: list[str], whole: bool) -> None:
        numbers = {piece: number for number, piece in enumerate(pieces)}
        nodes = offsets_of(np.array([len(text) + 1 for text in texts]))
        self._firsts, self._lasts, self._size = nodes[:-1], nodes[1:] - 1, int(nodes[-1])
        found = (
            (owner, start, stop, numbers[text[start:stop]])
            for owner, text in enumerate(texts)
            for start in range(len(text))
            for stop in range(start + 1, min(len(text), start + LONGEST_PIECE) + 1)
            if text[start:stop] in numbers and (whole or stop - start < len(text))
        )
        self._edges: np.ndarray = np.fromiter(found, np.dtype((np.int32, 4)))
        self.keep(np.ones(len(pieces), bool))

    def keep(self, alive: np.ndarray) -> None:
        self._edges = self._edges[alive[self._edges[:, 3]]]
        self._owners, starts, stops, self._pieces = self._edges.T
        self._sources, self._targets = self._firsts[self._owners] + starts, self._firsts[self._owners] + stops
        self._steps = [np.flatnonzero(starts == position) for position in range(starts.max(initial=0) + 1)]

    def _forward(self, scores: np.ndarray, combine: np.ufunc) -> np.ndarray:
        reach = np.full(self._size, -np.inf)
        reach[self._firsts] = 0
        for step in self._steps:
            combine.at(reach, self._targets[step], reach[self._sources[step]] + scores[self._pieces[step]])
        return reach

    def best_scores(self, scores: np.ndarray) -> np.ndarray:
        return self._forward(scores, np.maximum)[self._lasts]

    def expected_counts(self, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
        before = self._forward(scores, np.logaddexp)
        after = np.full(self._size, -np.inf)
        after[self._lasts] = 0
        for step in reversed(self._steps):
            np.logaddexp.at(after, self._sources[step], after[self._targets[step]] + scores[self._pieces[step]])
        paths = before[self._sources] + scores[self._pieces] + after[self._targets] - before[self._lasts][self._owners]
        return np.bincount(self._pieces, np.exp(paths) * weights[self._owners], len(scores))


def _seeds(units: dict[str, int], limit: int) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for unit, count in units.items():
        for start in range(len(unit) - 1):
            for stop in range(start + 2, min(len(unit), start + LONGEST_PIECE) + 1):
                counts[unit[start:stop]] += count
    repeated = (piece for piece, count in counts.items() if count > 1)
    return {piece: counts[piece] for piece in sorted(repeated, key=lambda p: (-counts[p] * len(p), p))[:limit]}


def _log_shares(counts: np.ndarray) -> np.ndarray:
    floored = np.maximum(counts, 0.01)  # a character stays usable even when longer pieces cover all its uses
    return np.round(np.log(floored / floored.sum()), _DECIMALS)


def train_unigram(units: dict[str, int], alphabet: list[str], size: int) -> tuple[list[str], list[float]]:
    """At most `size` pieces, the whole alphabet among them, and their log-probabilities."""
    seeds = _seeds(units, SEEDS_PER_PIECE * size)
    if not seeds:
        return alphabet, _log_shares(np.ones(len(alphabet))).tolist()
    pieces = [*alphabet, *seeds]
    required = np.arange(len(pieces)) < len(alphabet)
    weights = np.array(list(units.values()), np.float64)
    text, spellings = _Lattice(list(units), pieces, whole=True), _Lattice(pieces, pieces, whole=False)
    counts = np.array([max(seeds.values())] * len(alphabet) + list(seeds.values()), np.float64)
    alive = np.ones(len(pieces), bool)
    while True:
        for _ in range(2):
            counts = text.expected_counts(_log_shares(counts), weights)
        scores = _log_shares(counts)
        if alive.sum() <= size:
            break
        # What the text would lose in likelihood if a piece were spelt in the best other way.
        loss = np.round(counts * (scores - np.where(required, scores, spellings.best_scores(scores))), 3)
        loss[required], loss[~alive] = np.inf, -np.inf
        alive[np.argsort(-loss, kind="stable")[max(size, int(alive.sum() * KEPT_PER_ROUND)) :]] = False
        text.keep(alive)
        spellings.keep(alive)
    kept = sorted(np.flatnonzero(alive), key=lambda number: (-scores[number], pieces[number]))
    return [pieces[number] for number in kept], np.round(scores[kept], 4).tolist()
