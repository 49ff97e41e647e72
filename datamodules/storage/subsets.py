"""Prepared data that is made of some lines of other prepared data, such as that with valid and test capped."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import compress, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmark.datamodules.arrays import groups, offsets_of, ranges
from benchmark.datamodules.storage.prepared import EncodedDocuments, Prepared, Side, write_prepared
from benchmark.datamodules.tokenizers.tokenizer import Tokenizer

_PART_TOKENS = 1 << 20


class Subset(NamedTuple):
    """The numbers of some lines of a side, in rising order, and how many tokens each keeps."""

    side: Side
    numbers: np.ndarray
    lengths: np.ndarray


def subset(side: Side, numbers: np.ndarray | None = None, tokens: int | None = None) -> Subset:
    """These lines, or all. Given `tokens`, the first of them that make exactly that many; the last may be cut short."""
    if numbers is None:
        numbers = np.arange(len(side.line_bytes))
    lengths = np.diff(side.line_offsets)[numbers]
    if tokens is not None:
        lengths = np.minimum(lengths, tokens - offsets_of(lengths)[:-1])
    order = np.flatnonzero(lengths > 0)
    order = order[np.argsort(numbers[order])]
    return Subset(side, numbers[order], lengths[order])


def write_subsets(folder: Path, source: Prepared, sides: dict[str, list[Subset]], facts: dict[str, Any]) -> None:
    """What `facts` does not give is as in `source`, and so is train if `sides` lacks it."""
    parts = {name: _parts(subsets, source.tokenizer) for name, subsets in sides.items()}
    write_prepared(folder, source.tokenizer, parts, source.manifest | facts, None if "train" in sides else source.train)


def _parts(subsets: list[Subset], tokenizer: Tokenizer) -> Iterator[EncodedDocuments]:
    for side, all_numbers, all_lengths in subsets:
        starts = side.line_offsets
        taken = np.zeros(len(side.line_bytes), bool)
        taken[all_numbers] = True
        texts = compress(side.lines(), taken)
        firsts = np.append(np.flatnonzero(np.diff(side.line_articles[all_numbers], prepend=-1)), len(all_numbers))
        sizes = np.diff(offsets_of(all_lengths)[firsts])
        for group in groups(sizes, _PART_TOKENS):
            span = slice(firsts[group.start], firsts[group.stop])
            numbers, lengths = all_numbers[span], all_lengths[span]
            tokens, ends = np.array(side.tokens[ranges(starts[numbers], lengths)]), np.cumsum(lengths)
            tokens[ends - 1] = 0
            line_bytes, line_words = side.line_bytes[numbers], side.line_words[numbers]
            for cut in np.flatnonzero(starts[numbers] + lengths < starts[numbers + 1]):
                rest = tokenizer.decode(tokens[ends[cut] - lengths[cut] : ends[cut]])
                line_bytes[cut], line_words[cut] = len(rest.encode()), len(rest.split()) + 1
            if side.name == "train":  # it keeps no source text, so its tokens stand for that in the text digest
                text = tokens.tobytes()
            else:
                text = "".join(f"{line}\n" for line in islice(texts, len(numbers))).encode()
            documents = np.searchsorted(side.offsets, starts[all_numbers[firsts[group]]], "right") - 1
            dates = side.earliest[documents], side.latest[documents]
            yield EncodedDocuments(tokens, np.cumsum(sizes[group]), line_bytes, line_words, *dates, text)


def kept_documents(side: Side, cap: int) -> np.ndarray:
    """A mask of evenly spaced documents with at most `cap` words. Two are kept in any case, as an interval needs."""
    total = len(side.articles) - 1
    if side.words <= cap or total <= 2:
        return np.ones(total, bool)
    words = np.bincount(side.line_articles, side.line_words)

    def spread(count: int) -> np.ndarray:
        return (2 * np.arange(count) + 1) * total // (2 * count)

    more = bisect_right(range(3, total), cap, key=lambda count: words[spread(count)].sum())
    return np.isin(np.arange(total), spread(2 + more))


def write_capped(whole: Prepared, kept: dict[str, np.ndarray], cap: int, folder: Path) -> None:
    sides, sizes, shares = {}, {}, []
    for side in (whole.valid, whole.test):
        mask = kept[side.name]
        lines = subset(side, np.flatnonzero(mask[side.line_articles]))
        documents, words = int(mask.sum()), int(side.line_words[lines.numbers].sum())
        sides[side.name] = [lines]
        sizes[side.name] = {"documents": documents, "tokens": int(lines.lengths.sum()), "words": words}
        shares.append(f"{side.name} keeps {documents:,} of {len(mask):,} documents ({words:,} of {side.words:,} words)")
    note = (
        f"Valid and test are capped at {cap:,} words, in evenly spaced whole documents, since scoring all would cost "
        f"more than training: {'; '.join(shares)}. The audit is of the whole split."
    )
    audit = whole.audit | {"kept": sizes, "notes": [*whole.audit["notes"], note]}
    write_subsets(folder, whole, sides, {"held_out_cap": cap, "notes": [*whole.notes, note], "audit": audit})
