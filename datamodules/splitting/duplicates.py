"""Finds held-out documents that an earlier side has already shown, whatever the tokenizer."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from benchmark.datamodules.arrays import GOLDEN, Ragged, groups, hash_numbers, hash_segments, offsets_of, segment_sums
from benchmark.datamodules.progress import progress
from benchmark.datamodules.storage.interned import InternedCorpus
from benchmark.datamodules.tokenizers.words import HAN_AND_KANA, WORD, matcher

GRAM = 13
THRESHOLD = 0.5
PORTION_CHUNKS = 12 << 20  # of held-out text in memory at once

_ASCII_WORD = re.compile("[a-z0-9]+")
_CHARACTER_AS_WORD = re.compile(f"(?=\\w)[{HAN_AND_KANA}]")  # these scripts mark no word boundaries


class NormalizedWords:
    """The corpus as case-folded words without punctuation, so that a reformatted copy still matches."""

    def __init__(self, interned: InternedCorpus) -> None:
        self.interned = interned
        self._find_words = matcher(WORD)
        numbers: dict[str, int] = {}
        chunks = progress("Normalizing words", " words", items=interned.chunks)
        self._table = Ragged.of([numbers.setdefault(word, len(numbers)) for word in self._words(c)] for c in chunks)
        self.size = len(numbers)

    def blocks(self, documents: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Document numbers, their word ids joined, and where each document begins in those."""
        for block in self.interned.blocks(self.interned.select(documents), "Comparing documents"):
            yield block.documents, *self._table.expand(block.chunks, block.offsets)

    def _words(self, chunk: str) -> list[str]:
        if chunk.isascii():  # most chunks, and far faster
            return _ASCII_WORD.findall(chunk.lower())
        folded = unicodedata.normalize("NFKC", chunk).casefold().replace("_", " ")
        return self._find_words(_CHARACTER_AS_WORD.sub(r" \g<0> ", folded))


class Overlap(NamedTuple):
    """For each later document: the share of its words seen earlier, whether it is a copy, and where it was seen."""

    documents: np.ndarray
    shares: np.ndarray
    exact: np.ndarray
    sources: np.ndarray

    @property
    def duplicate(self) -> np.ndarray:
        return self.shares >= THRESHOLD


class _HashIndex:
    """A set of hashes, each with the first document that holds it."""

    def __init__(self, hashes: np.ndarray) -> None:
        self._keys = np.sort(hashes)
        self._sources = np.full(len(hashes), -1, np.int32)
        # A one-hash Bloom filter: most lookups miss, and this is far cheaper than a binary search.
        bits = min(28, len(hashes).bit_length() + 4)
        self._shift = np.uint64(64 - bits)
        self._maybe = np.zeros(1 << bits, bool)
        self._maybe[self._keys >> self._shift] = True

    def _find(self, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        candidates = np.flatnonzero(self._maybe[hashes >> self._shift])
        candidates = candidates[np.argsort(hashes[candidates])]
        slots = np.minimum(np.searchsorted(self._keys, hashes[candidates]), len(self._keys) - 1)
        hit = self._keys[slots] == hashes[candidates]
        return candidates[hit], slots[hit]

    def record(self, hashes: np.ndarray, documents: np.ndarray) -> None:
        positions, slots = self._find(hashes)
        fresh = self._sources[slots] < 0
        self._sources[slots[fresh]] = np.iinfo(np.int32).max
        np.minimum.at(self._sources, slots[fresh], documents[positions[fresh]].astype(np.int32))

    def sources(self, hashes: np.ndarray) -> np.ndarray:
        positions, slots = self._find(hashes)
        sources = np.full(len(hashes), -1, np.int32)
        sources[positions] = self._sources[slots]
        return sources


class _Hashed(NamedTuple):
    documents: np.ndarray
    offsets: np.ndarray
    wholes: np.ndarray  # one hash a document
    grams: np.ndarray  # one hash for each 13-gram within a document
    starts: np.ndarray  # of the grams, in words
    owners: np.ndarray  # of the grams, as indices into `documents`


def _hashed(words: NormalizedWords, documents: np.ndarray) -> Iterator[_Hashed]:
    for members, numbers, offsets in words.blocks(documents):
        hashes = hash_numbers(numbers)
        owners = np.repeat(np.arange(len(members), dtype=np.int32), np.diff(offsets))
        count = max(0, len(hashes) - GRAM + 1)
        grams = hashes[:count].copy()
        for position in range(1, GRAM):
            grams *= GOLDEN
            grams += hashes[position : position + count]
        starts = np.flatnonzero(owners[:count] == owners[GRAM - 1 : GRAM - 1 + count])
        yield _Hashed(members, offsets, hash_segments(hashes, offsets), grams[starts], starts, owners[starts])


def find_overlap(words: NormalizedWords, later: np.ndarray, earlier: np.ndarray) -> Overlap:
    """Hashes a portion of `later` at a time, and streams `earlier` past it."""
    parts = [Overlap(later[:0], np.zeros(0), np.zeros(0, bool), np.zeros(0, np.int32))]
    for portion in groups(words.interned.lengths[later], PORTION_CHUNKS):
        keys = [(block.grams, block.wholes) for block in _hashed(words, later[portion])]
        grams, wholes = (_HashIndex(np.concatenate(column)) for column in zip(*keys, strict=True))
        del keys
        for block in _hashed(words, earlier):
            grams.record(block.grams, block.documents[block.owners])
            wholes.record(block.wholes, block.documents)
        parts += [_measure_overlap(block, grams, wholes) for block in _hashed(words, later[portion])]
    return Overlap(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def _measure_overlap(block: _Hashed, grams: _HashIndex, wholes: _HashIndex) -> Overlap:
    gram_sources = grams.sources(block.grams)
    seen = gram_sources >= 0
    steps = np.zeros(block.offsets[-1] + 1, np.int8)
    steps[block.starts[seen]] += 1
    steps[block.starts[seen] + GRAM] -= 1
    covered = offsets_of(steps)[1:-1] > 0
    shares = segment_sums(covered, block.offsets) / np.maximum(1, np.diff(block.offsets))

    # A document's source is the one that holds most of its grams. Each (document, source) is packed in 64 bits.
    pairs, votes = np.unique(block.owners[seen].astype(np.int64) << 32 | gram_sources[seen], return_counts=True)
    pairs = pairs[np.lexsort((-votes, pairs >> 32))]
    owners, best = np.unique(pairs >> 32, return_index=True)
    sources = np.full(len(block.documents), -1, np.int32)
    sources[owners] = pairs[best] & 0xFFFFFFFF

    originals = wholes.sources(block.wholes)
    exact = originals >= 0
    return Overlap(block.documents, np.where(exact, 1.0, shares), exact, np.where(exact, originals, sources))
