"""Counts n-grams by sorting.

Positions of the text are grouped by the words that start there. Groups with different first words, or first two
words, have no n-gram in common, so each is counted alone and their sorted results are simply laid end to end.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import pairwise

import numpy as np

from benchmark.models.base.language_model import END
from benchmark.models.ngram.engine.levels import Counts
from benchmark.models.ngram.engine.trie import Trie, id_bits
from benchmark.models.ngram.engine.workspace import Workspace

THREADS = 2
SCAN = 2**20  # tokens read at once

_Counted = list[tuple[np.ndarray, np.ndarray]]  # keys and counts of bigrams, trigrams...


def count_ngrams(tokens: np.ndarray, vocab_size: int, order: int, continuations: bool, space: Workspace) -> Counts:
    """Counts every n-gram of up to `order` words within the lines of `tokens`.

    With `continuations`, an n-gram shorter than `order` is instead given the number of distinct words that it
    follows, unless it starts a line and so follows nothing.
    """
    frequencies = np.zeros(vocab_size, np.int64)
    for start in range(0, len(tokens), SCAN):
        frequencies += np.bincount(tokens[start : start + SCAN], minlength=vocab_size)

    word_bits = id_bits(vocab_size)
    count_type = np.int32 if len(tokens) < 2**31 else np.int64
    keys = [space.column(np.int64, len(tokens)) for _ in range(order - 1)]
    counts = [space.column(count_type, len(tokens)) for _ in range(order - 1)]
    predecessors = np.zeros(vocab_size, np.int64)
    if order > 1:
        count_group = partial(_count_group, tokens, word_bits, order, continuations)
        for counted in _map_in_threads(count_group, _groups(tokens, frequencies, space)):
            np.add.at(predecessors, counted[0][0] & ((1 << word_bits) - 1), 1)
            first_context = 0  # a group numbers its rows from 0; here they come after those of earlier groups
            for index, (new_keys, new_counts) in enumerate(counted):
                new_keys += first_context << word_bits
                first_context = keys[index].length
                keys[index].append(new_keys)
                counts[index].append(new_counts)

    trie = Trie([np.arange(vocab_size, dtype=np.int64), *(column.finish() for column in keys)])
    unigrams = predecessors if continuations and order > 1 else frequencies
    return Counts(trie, [unigrams, *(column.finish() for column in counts)], space)


def longest_line(tokens: np.ndarray) -> int:
    """In tokens, its END included."""
    longest, last_end = 0, -1
    for start in range(0, len(tokens), SCAN):
        ends = np.flatnonzero(tokens[start : start + SCAN] == END) + start
        if len(ends):
            longest, last_end = max(longest, int(np.diff(ends, prepend=last_end).max())), int(ends[-1])
    return longest


def _groups(tokens: np.ndarray, frequencies: np.ndarray, space: Workspace) -> Iterator[np.ndarray]:
    """Every position of the text, in groups that rise by the first two words found there."""
    bits = id_bits(len(tokens))
    mask = (1 << bits) - 1
    before = np.concatenate([[0], np.cumsum(frequencies)])
    low = 0
    while low < len(frequencies):
        high = max(low + 1, int(np.searchsorted(before, before[low] + space.shard_size, "right")) - 1)
        shard = _collect(tokens, low, high, before[high] - before[low], bits)
        for group in _sort_and_cut(shard, bits, space.block_size):
            if len(group) <= space.block_size:
                yield group & mask
                continue
            for start in range(0, len(group), SCAN):  # one frequent word: divide it by the word after
                positions = group[start : start + SCAN] & mask
                group[start : start + SCAN] = _words_at(tokens, positions + 1) << bits | positions
            for part in _sort_and_cut(group, bits, space.block_size):
                yield part & mask
        low = high


def _collect(tokens: np.ndarray, low: int, high: int, size: int, bits: int) -> np.ndarray:
    """`word << bits | position` wherever low <= word < high."""
    shard = np.empty(size, np.int64)
    filled = 0
    for start in range(0, len(tokens), SCAN):
        words = tokens[start : start + SCAN]
        positions = np.flatnonzero((words >= low) & (words < high))
        shard[filled : filled + len(positions)] = words[positions].astype(np.int64) << bits | (positions + start)
        filled += len(positions)
    return shard


def _sort_and_cut(packed: np.ndarray, bits: int, size: int) -> Iterator[np.ndarray]:
    """Cuts between words, into parts that have at most `size` entries or else a single word."""
    packed.sort()
    cuts = [0]
    while (start := cuts[-1]) + size < len(packed):
        word = max(packed[start + size] >> bits, (packed[start] >> bits) + 1)
        cuts.append(int(np.searchsorted(packed, word << bits)))
    return (packed[start:stop] for start, stop in pairwise([*cuts, len(packed)]) if stop > start)


def _count_group(
    tokens: np.ndarray, word_bits: int, order: int, continuations: bool, positions: np.ndarray
) -> _Counted:
    if continuations:
        # Later sorts are stable, so the words before each n-gram stay sorted, and changes count distinct ones.
        before, moved = _stable_sort(_words_at(tokens, positions - 1))
        positions = positions[moved]
    contexts = _words_at(tokens, positions)
    if continuations:
        line_starts = np.flatnonzero(contexts == END)
        before[line_starts] = -1 - line_starts  # all different, which leaves these their plain counts

    counted = []
    for level in range(1, order):
        keys, moved = _stable_sort(contexts << word_bits | _words_at(tokens, positions + level))
        is_new = _changes(keys)
        starts = np.flatnonzero(is_new)
        if level == order - 1:
            counted.append((keys[starts], np.diff(starts, append=len(keys))))
            break
        rows = np.cumsum(is_new) - 1
        goes_on = np.flatnonzero(keys & ((1 << word_bits) - 1) != END)
        if continuations:
            before = before[moved]
            counted.append((keys[starts], np.bincount(rows, is_new | _changes(before))))
            before = before[goes_on]
        else:
            counted.append((keys[starts], np.diff(starts, append=len(keys))))
        if not len(goes_on):
            break
        contexts, positions = rows[goes_on], positions[moved[goes_on]]
    return counted


def _words_at(tokens: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Reads the text as a ring, so that its last END also starts its first line."""
    return tokens.take(positions, mode="wrap").astype(np.int64)


def _changes(values: np.ndarray) -> np.ndarray:
    changed = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=changed[1:])
    return changed


def _stable_sort(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values sorted, and where each was. Packing the index into the value is far quicker than argsort."""
    bits = id_bits(len(values))
    if int(values.max()).bit_length() + bits > 63:
        moved = np.argsort(values, kind="stable")
        return values[moved], moved
    packed = values << bits | np.arange(len(values))
    packed.sort()
    return packed >> bits, packed & ((1 << bits) - 1)


def _map_in_threads(work: Callable[[np.ndarray], _Counted], groups: Iterable[np.ndarray]) -> Iterator[_Counted]:
    """Like `Executor.map`, without drawing every group into memory first."""
    pending: deque[Future[_Counted]] = deque()
    with ThreadPoolExecutor(THREADS) as pool:
        for group in groups:
            pending.append(pool.submit(work, group))
            if len(pending) > 2 * THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
