"""Ragged arrays and 64-bit hashes that are the same on every machine."""

import hashlib
from array import array
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The indices of all the ranges, one after another."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def line_offsets(tokens: np.ndarray) -> np.ndarray:
    """Where each line starts, and the last one ends. Id 0 is the line end, for tokens and chunks alike."""
    return np.append(0, np.flatnonzero(tokens == 0) + 1)


def segment_sums(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    totals = np.zeros(len(values) + 1, np.uint64 if values.dtype == np.uint64 else np.int64)
    np.cumsum(values, out=totals[1:])
    return np.diff(totals[offsets])


def groups(lengths: np.ndarray, size: int) -> Iterator[slice]:
    """Runs of items whose lengths add up to at most `size`. A longer item is a run by itself."""
    offsets = offsets_of(lengths)
    start = 0
    while start < len(lengths):
        stop = max(start + 1, int(np.searchsorted(offsets, offsets[start] + size, "right")) - 1)
        yield slice(start, stop)
        start = stop


def hash_text(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest(), "little")


def mix(values: np.ndarray) -> np.ndarray:
    """The SplitMix64 finaliser."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def hash_numbers(numbers: np.ndarray) -> np.ndarray:
    return mix(numbers.astype(np.uint64) + GOLDEN)


def hash_segments(hashes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """One hash for each run of hashes, sensitive to their order."""
    positions = np.arange(len(hashes)) - np.repeat(offsets[:-1], np.diff(offsets))
    return segment_sums(mix(hashes + positions.astype(np.uint64) * GOLDEN), offsets)


class Ragged(NamedTuple):
    """A table whose rows are lists of integers."""

    values: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, rows: Iterable[list[int]]) -> "Ragged":
        values, lengths = array("i"), array("i")
        for row in rows:
            values.extend(row)
            lengths.append(len(row))
        sizes = np.array(lengths, np.int32)
        return cls(np.array(values, np.int32), offsets_of(sizes)[:-1], sizes)

    def expand(self, rows: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The given rows joined, and `offsets` into `rows` turned into offsets into the result."""
        lengths = self.lengths[rows]
        return self.values[ranges(self.starts[rows], lengths)], offsets_of(lengths)[offsets]

    def totals(self, row_counts: np.ndarray, size: int) -> np.ndarray:
        """How often each value occurs when each row is taken `row_counts` times."""
        return np.bincount(self.values, np.repeat(row_counts, self.lengths), size).astype(np.int64)
