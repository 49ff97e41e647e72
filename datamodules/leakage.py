"""Three training sets of one size that show what a careless split is worth.

A third of the strict split's test articles stands for other articles of the test's period. Of each of the
other articles, half the lines become the test set and the rest stand for what a split by sentence would leak.
"""

import copy
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmark.common.files import json_digest
from benchmark.datamodules.arrays import groups, hash_numbers, hash_segments, offsets_of, ranges
from benchmark.datamodules.corpora import open_corpus
from benchmark.datamodules.corpus import Corpus
from benchmark.datamodules.errors import DataError
from benchmark.datamodules.prepare import cached, code_digest, prepare
from benchmark.datamodules.request import DataRequest
from benchmark.datamodules.storage.prepared import EncodedDocuments, Prepared, Side, write_prepared

_SOURCES = {"period": "other articles of the test's period", "articles": "other lines of the test's own articles"}
_BROKEN = {"past": (), "period": ("time",), "articles": ("time", "articles"), "control": ("time", "articles")}
_PART_TOKENS = 1 << 20


class _Lines:
    def __init__(self, side: Side) -> None:
        self.side = side
        scans = range(0, len(side.tokens), _PART_TOKENS)
        ends = [start + 1 + np.flatnonzero(side.tokens[start : start + _PART_TOKENS] == 0) for start in scans]
        self.offsets = np.concatenate([np.zeros(1, np.int64), *ends])
        self.lengths = np.diff(self.offsets)
        self.owners = np.searchsorted(side.articles, self.offsets[:-1], "right") - 1
        self.text = [] if side.name == "train" else list(side.lines())

    def take(self, numbers: np.ndarray, tokens: int | None = None) -> "_Taken":
        """These lines or, given `tokens`, the first of them that make exactly that many; the last may be cut short."""
        lengths = self.lengths[numbers]
        if tokens is not None:
            lengths = np.minimum(lengths, tokens - offsets_of(lengths)[:-1])
        order = np.flatnonzero(lengths > 0)
        order = order[np.argsort(numbers[order])]
        return _Taken(self, numbers[order], lengths[order])

    def everything(self) -> "_Taken":
        return self.take(np.arange(len(self.lengths)))

    def by_shuffled_documents(self, numbers: np.ndarray) -> np.ndarray:
        return numbers[np.argsort(hash_numbers(self.owners[numbers]), kind="stable")]


class _Taken(NamedTuple):
    lines: _Lines
    numbers: np.ndarray
    lengths: np.ndarray


def leakage_sets(request: DataRequest, corpus: Corpus | None = None) -> dict[str, Prepared]:
    """`past`, `period` and `articles` share the strict split's vocabulary and valid, and one test set."""
    if request.split not in (None, "strict"):
        raise DataError(f"Leakage is measured against the strict split: leave out --split {request.split}.")
    strict = prepare(replace(request, split="strict"), corpus)
    if strict.audit["time"]["status"] == "not checkable":
        raise DataError(f"{strict.name} has no dates, so no past to compare with: give it a date column.")
    train, valid, heldout = _Lines(strict.train), _Lines(strict.valid), _Lines(strict.test)
    test, donors = _divide(heldout)
    size = len(strict.train.tokens)
    swapped = min(size // 2, *(int(heldout.lengths[numbers].sum()) for numbers in donors.values()))
    if not swapped:
        raise DataError(f"Leakage needs two test articles or more, with several lines each; {strict.name} lacks them.")
    shared = train.take(train.by_shuffled_documents(np.arange(len(train.lengths))), size - swapped)
    trains = {"past": [train.everything()]} | {kind: [shared, heldout.take(donors[kind], swapped)] for kind in donors}

    def make(kind: str, folder: Path) -> None:
        sides = {"train": trains[kind], "valid": [valid.everything()], "test": [heldout.take(test)]}
        count = 0 if kind == "past" else swapped
        note = f"{count:,} of the {size:,} training tokens were swapped"
        note += f" for {_SOURCES[kind]}." if count else ": this is the past alone."
        audit = _audit(strict, kind, note)
        audit["leakage"] = {"kind": kind, "swapped_tokens": count, "train_tokens": size}
        _write(folder, strict, kind, sides, note, audit)

    key = json_digest([strict.folder.name, strict.digest, code_digest()])
    return {kind: cached(f"leakage-{kind}-{strict.name}", key, partial(make, kind)) for kind in trains}


def control_set(request: DataRequest) -> Prepared | None:
    """Where test has another source than train: the strict train and valid, and three texts as one test side.

    They are train's source, test's source in train's years, and the strict test. The audit's `control` counts the
    documents of each.
    """
    request = replace(request, split="strict")
    if not (corpus := open_corpus(request).control()):
        return None
    strict, control = prepare(request), prepare(request, corpus)
    texts = {"own": control.valid, "contemporary": control.test, "later": strict.test}

    def make(folder: Path) -> None:
        sides = {"train": [strict.train], "valid": [strict.valid], "test": list(texts.values())}
        taken = {name: [_Lines(side).everything() for side in group] for name, group in sides.items()}
        note = "Test also holds text of train's own years, as a control."
        audit = _audit(strict, "control", note)
        audit["control"] = {
            name: {"documents": len(side.articles) - 1, "unknown_rate": side.unknown_rate}
            for name, side in texts.items()
        }
        _write(folder, strict, "control", taken, note, audit)

    return cached(f"leakage-control-{strict.name}", json_digest([strict.folder.name, control.folder.name]), make)


def _write(
    folder: Path, strict: Prepared, kind: str, sides: dict[str, list[_Taken]], note: str, audit: dict[str, Any]
) -> None:
    facts = {
        "name": strict.name,
        "split": f"leakage-{kind}",
        "split_id": f"leakage-{kind}",
        "restarts_at_lines": strict.restarts_at_lines,
        "held_out_cap": strict.held_out_cap,
        "notes": [note, *strict.notes],
        "audit": audit,
    }
    write_prepared(folder, strict.tokenizer, {name: _parts(taken, strict) for name, taken in sides.items()}, facts)


def _audit(strict: Prepared, kind: str, note: str) -> dict[str, Any]:
    """The strict split's audit, less the guarantees that this kind of set breaks on purpose."""
    audit = copy.deepcopy(strict.audit)
    for check in _BROKEN[kind]:
        audit[check].update(status="violated", evidence=f"On purpose: {note}")
    if kind in _SOURCES:
        evidence = "Only exact copies of test lines were kept out of the swap."
        audit["duplicates"].update(status="not checkable", evidence=evidence)
    return audit


def _divide(heldout: _Lines) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Lines for the test set, and lines that each careless training set may have."""
    numbers = np.arange(len(heldout.lengths))
    line_counts = np.bincount(heldout.owners)
    divisible = np.flatnonzero(line_counts > 1)
    tested_count = min(math.ceil(2 * len(divisible) / 3), len(line_counts) - 1)
    tested = divisible[np.argsort(hash_numbers(divisible))][:tested_count]
    own = np.isin(heldout.owners, tested)
    shuffled_position = np.empty(len(numbers), np.int64)
    by_article = np.lexsort((hash_numbers(numbers), heldout.owners))
    shuffled_position[by_article] = numbers - offsets_of(line_counts)[heldout.owners]
    in_test = own & (shuffled_position % 2 == 0)
    # Billion Word holds no sentence twice, and a copy would measure memory rather than leakage.
    hashes = hash_segments(hash_numbers(np.asarray(heldout.side.tokens)), heldout.offsets)
    fresh = ~np.isin(hashes, hashes[in_test])
    return numbers[in_test], {
        "period": heldout.by_shuffled_documents(numbers[~own & fresh]),
        "articles": heldout.by_shuffled_documents(numbers[own & fresh]),
    }


def _parts(selections: list[_Taken], strict: Prepared) -> Iterator[EncodedDocuments]:
    for lines, all_numbers, all_lengths in selections:
        side = lines.side
        firsts = np.append(np.flatnonzero(np.diff(lines.owners[all_numbers], prepend=-1)), len(all_numbers))
        sizes = np.diff(offsets_of(all_lengths)[firsts])
        for group in groups(sizes, _PART_TOKENS):
            span = slice(firsts[group.start], firsts[group.stop])
            numbers, lengths = all_numbers[span], all_lengths[span]
            tokens, ends = np.array(side.tokens[ranges(lines.offsets[numbers], lengths)]), np.cumsum(lengths)
            tokens[ends - 1] = 0
            line_bytes, line_words = side.line_bytes[numbers], side.line_words[numbers]
            for cut in np.flatnonzero(lengths < lines.lengths[numbers]):
                rest = strict.tokenizer.decode(tokens[ends[cut] - lengths[cut] : ends[cut]])
                line_bytes[cut], line_words[cut] = len(rest.encode()), len(rest.split()) + 1
            # Train keeps no source text, so its tokens stand for it in the text digest.
            text = "".join(lines.text[n] + "\n" for n in numbers).encode() if lines.text else tokens.tobytes()
            documents = np.searchsorted(side.offsets, lines.offsets[all_numbers[firsts[group]]], "right") - 1
            dates = side.earliest[documents], side.latest[documents]
            yield EncodedDocuments(tokens, np.cumsum(sizes[group]), line_bytes, line_words, *dates, text)
