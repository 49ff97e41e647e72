"""Learns a tokenizer from how often train holds each chunk, and from nothing else."""

import json
from collections import Counter
from functools import cached_property

import numpy as np
import tokenizers

from benchmark.datamodules.arrays import Ragged
from benchmark.datamodules.corpus import Corpus
from benchmark.datamodules.progress import progress
from benchmark.datamodules.request import DataRequest
from benchmark.datamodules.tokenizers.tokenizer import FIRST_LEARNT, LosslessTokenizer, Tokenizer, WordTokenizer
from benchmark.datamodules.tokenizers.unigram import train_unigram
from benchmark.datamodules.tokenizers.words import LINE_END, UNKNOWN, WordRule

SUBWORD_VOCABULARY = 4096
SAMPLE_CHUNKS = 2_000_000  # subwords are learnt from an even sample of a larger train
_LONGEST_UNIT = 48
# A subword lies within letters, digits or other marks, with the space before them.
_UNIT = rf" ?[\p{{L}}\p{{M}}]{{1,{_LONGEST_UNIT}}}| ?\p{{N}}{{1,{_LONGEST_UNIT}}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]{{1,16}}"


class TokenizerTrainer:
    def __init__(self, chunks: list[str], corpus: Corpus, request: DataRequest) -> None:
        self._chunks, self._corpus, self._request = chunks, corpus, request

    @cached_property
    def _words(self) -> tuple[list[str], Ragged]:
        rule = WordRule(self._corpus.pretokenized)
        numbers = {LINE_END: 0, UNKNOWN: 1}
        chunks = progress("Tokenizing", " words", items=self._chunks)
        table = Ragged.of([numbers.setdefault(word, len(numbers)) for word in rule.split(chunk)] for chunk in chunks)
        return list(numbers), table

    @property
    def word_tokens(self) -> np.ndarray:
        """How many tokens `word` makes of each chunk."""
        return self._words[1].lengths

    def word_counts(self, counts: np.ndarray) -> dict[str, int]:
        """How often each word occurs, given how often each chunk does."""
        words, table = self._words
        totals = table.totals(counts, len(words))
        return {words[number]: int(totals[number]) for number in np.flatnonzero(totals)}

    def learn(self, counts: np.ndarray) -> tuple[Tokenizer, Ragged]:
        """The tokenizer, and its ids for every chunk."""
        if self._request.tokenizer == "word":
            return self._learn_words(counts)
        seen = {self._chunks[number]: int(counts[number]) for number in np.flatnonzero(counts) if number}
        tokenizer = learn_lossless(self._request.tokenizer, seen, self._request.vocab_size or SUBWORD_VOCABULARY)
        chunks = progress("Tokenizing", " words", items=self._chunks)
        return tokenizer, Ragged.of(map(tokenizer.encode_chunk, chunks))

    def _learn_words(self, counts: np.ndarray) -> tuple[Tokenizer, Ragged]:
        words, table = self._words
        totals = table.totals(counts, len(words)).tolist()

        def rank(number: int) -> tuple[int, str]:
            return -totals[number], words[number]

        least = max(1, self._corpus.min_count)
        kept = sorted((number for number in range(2, len(words)) if totals[number] >= least), key=rank)
        if self._request.vocab_size:
            kept = kept[: self._request.vocab_size - 2]
        # Word 0 is the line end, and word 1 is <unk>, which takes the counts of all that are not kept.
        totals[1] = sum(totals[1:]) - sum(totals[number] for number in kept)
        kept = [0, *sorted([1, *kept], key=rank)]
        ids = np.full(len(words), kept.index(1), np.int32)
        ids[kept] = np.arange(len(kept))
        tokenizer = WordTokenizer([words[number] for number in kept], self._corpus.pretokenized)
        return tokenizer, table._replace(values=ids[table.values])


def learn_lossless(name: str, counts: dict[str, int], vocab_size: int) -> LosslessTokenizer:
    size = vocab_size - FIRST_LEARNT
    characters: Counter[str] = Counter()
    for chunk, count in counts.items():
        for character in chunk:
            characters[character] += count
    ranked = sorted(characters, key=lambda character: (-characters[character], character))
    if name == "char":
        return LosslessTokenizer(name, ranked[:size])
    alphabet = ranked[: size * 3 // 4]
    units = _units(_sample(counts), set(alphabet))
    if name == "unigram":
        pieces, scores = train_unigram(units, alphabet, size)
        return LosslessTokenizer(name, pieces, scores=scores)
    return _train_bpe(units, alphabet, size)


def _sample(counts: dict[str, int]) -> dict[str, int]:
    chunks = sorted(counts)
    totals = np.cumsum([0, *(counts[chunk] for chunk in chunks)])
    if totals[-1] > SAMPLE_CHUNKS:
        totals = totals * SAMPLE_CHUNKS // totals[-1]
    return {chunk: count for chunk, count in zip(chunks, np.diff(totals).tolist(), strict=True) if count}


def _units(counts: dict[str, int], alphabet: set[str]) -> dict[str, int]:
    splitter = tokenizers.pre_tokenizers.Split(tokenizers.Regex(_UNIT), "isolated")
    units: Counter[str] = Counter()
    for chunk, count in counts.items():
        for unit, _ in splitter.pre_tokenize_str(chunk):
            if alphabet.issuperset(unit):
                units[unit] += count
    return dict(sorted(units.items()))


def _train_bpe(units: dict[str, int], alphabet: list[str], size: int) -> LosslessTokenizer:
    model = tokenizers.Tokenizer(tokenizers.models.BPE())
    model.pre_tokenizer = tokenizers.pre_tokenizers.Split(LINE_END, "removed")
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=size, min_frequency=2, initial_alphabet=alphabet, show_progress=False
    )
    model.train_from_iterator(((unit + LINE_END) * count for unit, count in units.items()), trainer)
    learnt = json.loads(model.to_str())["model"]
    return LosslessTokenizer("bpe", sorted(learnt["vocab"], key=learnt["vocab"].get), merges=learnt["merges"])
