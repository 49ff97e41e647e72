"""The n-grams of a text, as one sorted array of int64 keys for each length."""

from dataclasses import dataclass

import numpy as np

from benchmark.models.base.language_model import END

UNSEEN = -1
"""In place of a row: train does not hold this n-gram."""

BEFORE_LINE = -2
"""In place of a row: a context of this length would reach past the start of the line."""


def id_bits(count: int) -> int:
    """Bits needed for the numbers 0 to count - 1."""
    return max(1, (count - 1).bit_length())


@dataclass(frozen=True)
class Trie:
    """`keys[k]` holds the n-grams with k words of context, each as `row of its context << word_bits | word`.

    So the words that follow one context lie side by side. Level 0 lists the whole vocabulary, a word's row being
    its id. END as the first word of a longer n-gram is the start of a line, and as the last word the end of one.
    """

    keys: list[np.ndarray]

    @property
    def vocab_size(self) -> int:
        return len(self.keys[0])

    @property
    def word_bits(self) -> int:
        return id_bits(self.vocab_size)

    def words(self, level: int, rows: np.ndarray | slice) -> np.ndarray:
        """The last word of each n-gram."""
        return self.keys[level][rows] & ((1 << self.word_bits) - 1)

    def find(self, level: int, contexts: np.ndarray, words: np.ndarray) -> np.ndarray:
        """The row of each word after its context (a row of the level below), or UNSEEN."""
        if level == 0:
            return words.astype(np.int64)
        keys = self.keys[level]
        rows = np.full(len(words), UNSEEN)
        if len(keys):
            known = np.flatnonzero(contexts >= 0)
            wanted = contexts[known] << self.word_bits | words[known]
            rising = np.argsort(wanted)  # searches in rising order stay in the cache
            known, wanted = known[rising], wanted[rising]
            indices = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
            rows[known] = np.where(keys[indices] == wanted, indices, UNSEEN)
        return rows

    def followers(self, level: int, contexts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every n-gram that extends one of the contexts: which context that is, and the n-gram's row."""
        first = np.searchsorted(self.keys[level], contexts << self.word_bits)
        sizes = np.searchsorted(self.keys[level], (contexts + 1) << self.word_bits) - first
        owners = np.repeat(np.arange(len(contexts)), sizes)
        return owners, np.arange(len(owners)) + (first - (np.cumsum(sizes) - sizes))[owners]

    def contexts(self, tokens: np.ndarray) -> np.ndarray:
        """For tokens [batch, time], the rows [batch, time, level] of the last 0, 1, 2... words at each position."""
        batch, time = tokens.shape
        opened = np.full((batch, time + 1), END, np.int64)
        opened[:, 1:] = tokens
        words = opened.ravel()
        starts_line = words == END
        rows = np.zeros((len(self.keys), len(words)), np.int64)
        rows[1:2] = words
        for level in range(2, len(self.keys)):
            shorter = np.roll(rows[level - 1], 1)
            shorter[starts_line] = BEFORE_LINE
            rows[level] = np.where(shorter == BEFORE_LINE, BEFORE_LINE, self.find(level - 1, shorter, words))
        return np.ascontiguousarray(rows.T.reshape(batch, time + 1, len(self.keys))[:, 1:])

    def spell(self, level: int, rows: slice) -> np.ndarray:
        """The words [n-gram, level + 1] of a range of n-grams."""
        columns = []
        indices: np.ndarray | slice = rows
        for lower in range(level, -1, -1):
            columns.append(self.words(lower, indices))
            indices = self.keys[lower][indices] >> self.word_bits
        return np.stack(columns[::-1], axis=1)

    def locate(self, ngrams: np.ndarray) -> np.ndarray:
        """The inverse of `spell`. The empty n-gram has row 0."""
        rows = np.zeros(len(ngrams), np.int64)
        for level, words in enumerate(ngrams.T):
            rows = self.find(level, rows, words)
        return rows
