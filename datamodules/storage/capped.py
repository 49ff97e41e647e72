"""Caps valid and test of prepared data, by whole documents."""

from bisect import bisect_right
from itertools import compress
from pathlib import Path

import numpy as np

from benchmark.datamodules.arrays import line_offsets, segment_sums
from benchmark.datamodules.storage.prepared import EncodedDocuments, Prepared, Side, write_prepared


def kept_documents(side: Side, cap: int) -> np.ndarray:
    """A mask of evenly spaced documents with at most `cap` words. Two are kept in any case, as an interval needs."""
    total = len(side.articles) - 1
    if side.words <= cap or total <= 2:
        return np.ones(total, bool)
    words = segment_sums(side.line_words, _first_lines(side))

    def spread(count: int) -> np.ndarray:
        return (2 * np.arange(count) + 1) * total // (2 * count)

    more = bisect_right(range(3, total), cap, key=lambda count: words[spread(count)].sum())
    return np.isin(np.arange(total), spread(2 + more))


def write_capped(whole: Prepared, kept: dict[str, np.ndarray], cap: int, folder: Path) -> None:
    parts = {name: _part(getattr(whole, name), mask) for name, mask in kept.items()}
    sizes = {
        name: {"documents": len(part.offsets), "tokens": len(part.tokens), "words": int(part.line_words.sum())}
        for name, part in parts.items()
    }
    shares = "; ".join(
        f"{name} keeps {size['documents']:,} of {len(kept[name]):,} documents "
        f"({size['words']:,} of {getattr(whole, name).words:,} words)"
        for name, size in sizes.items()
    )
    note = (
        f"Valid and test are capped at {cap:,} words, in evenly spaced whole documents, since scoring all would cost "
        f"more than training: {shares}. The audit is of the whole split."
    )
    facts = {name: getattr(whole, name) for name in ("name", "split", "split_id", "restarts_at_lines")}
    facts |= {"held_out_cap": cap, "notes": [*whole.notes, note]}
    facts["audit"] = whole.audit | {"kept": sizes, "notes": [*whole.audit["notes"], note]}
    write_prepared(folder, whole.tokenizer, {name: [part] for name, part in parts.items()}, facts, whole.train)


def _first_lines(side: Side) -> np.ndarray:
    return np.searchsorted(line_offsets(side.tokens), side.articles)


def _part(side: Side, kept: np.ndarray) -> EncodedDocuments:
    lengths, lines = np.diff(side.articles), np.repeat(kept, np.diff(_first_lines(side)))
    dated = np.searchsorted(side.offsets, side.articles[:-1][kept])
    return EncodedDocuments(
        side.tokens[np.repeat(kept, lengths)],
        np.cumsum(lengths[kept]),
        side.line_bytes[lines],
        side.line_words[lines],
        side.earliest[dated],
        side.latest[dated],
        "".join(f"{line}\n" for line in compress(side.lines(), lines)).encode(),
    )
