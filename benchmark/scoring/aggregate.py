"""Adds a side's per-token losses up into a Score: in all, by document or block, and by kind of token."""

from typing import Any

import numpy as np

from benchmark.datamodules.storage.prepared import Side
from benchmark.records.record import Score
from benchmark.scoring.breakdown import Facets

_ENOUGH_DOCUMENTS = 30
_ENOUGH_IN_A_STUDY = 5  # its verdict is about new documents, so it goes by them as long as they give an interval
_BLOCKS = 40  # more would be shorter, and neighbours would be too alike for an honest interval


def total(nats: np.ndarray, side: Side | None = None, seconds: float = 0.0) -> Score:
    zero = np.isinf(nats)
    text: dict[str, Any] = {"bytes": side.bytes, "words": side.words} if side else {}
    return Score(tokens=len(nats), nats=float(nats[~zero].sum()), zero_tokens=int(zero.sum()), seconds=seconds, **text)


def total_in_parts(
    nats: np.ndarray,
    side: Side,
    seconds: float,
    facets: Facets,
    context: str = "document",
    line_ends: np.ndarray | None = None,
) -> Score:
    """`line_ends` counts the tokens up to the end of each line, if they are not the side's own tokens."""
    score = total(nats, side, seconds)
    nats = np.where(np.isinf(nats), 0.0, nats)
    own_line_ends = np.flatnonzero(side.tokens == 0) + 1
    token_marks = np.concatenate([[0], own_line_ends if line_ends is None else line_ends])
    byte_marks = np.concatenate([[0], np.cumsum(side.line_bytes)])
    running = np.concatenate([[0], np.cumsum(nats)])

    def losses(lines: np.ndarray) -> list[float]:
        return np.diff(running[token_marks[lines]]).round(6).tolist()

    units = documents = np.searchsorted(own_line_ends, side.articles, side="right")
    if len(documents) - 1 < (_ENOUGH_IN_A_STUDY if context == "window" else _ENOUGH_DOCUMENTS):
        # Cut by bytes and at line ends, so that every tokenizer gets the same blocks.
        size, cuts = byte_marks[-1] / _BLOCKS, [documents]
        for start, end in zip(byte_marks[documents[:-1]], byte_marks[documents[1:]], strict=True):
            cuts.append(np.searchsorted(byte_marks, np.linspace(start, end, max(1, round((end - start) / size)) + 1)))
        units = np.unique(np.concatenate(cuts))
        score.unit, score.document_nats = "blocks", losses(documents)
    score.unit_nats = losses(units)
    score.unit_tokens, score.unit_bytes = np.diff(token_marks[units]).tolist(), np.diff(byte_marks[units]).tolist()
    for name, (labels, bucket) in facets.items():
        counts, sums = np.bincount(bucket, minlength=len(labels)), np.bincount(bucket, nats, len(labels))
        score.breakdown[name] = [(labels[at], int(counts[at]), float(sums[at])) for at in np.flatnonzero(counts)]
    return score


def breakdown_blocks(nats: np.ndarray, score: Score, facets: Facets) -> dict[str, dict[str, tuple[list, list]]]:
    """Each bucket's tokens and nats by block of text, for intervals. A block is some consecutive units of `score`."""
    units = len(score.unit_tokens)
    blocks = min(units, _BLOCKS)
    block = np.repeat(np.arange(units) * blocks // units, score.unit_tokens)
    nats, found = np.where(np.isinf(nats), 0.0, nats), {}
    for name, (labels, bucket) in facets.items():
        cell, size = bucket * blocks + block, len(labels) * blocks
        counts, sums = (np.bincount(cell, weights, size).reshape(-1, blocks) for weights in (None, nats))
        found[name] = {
            label: (counts[at].tolist(), sums[at].round(3).tolist())
            for at, label in enumerate(labels)
            if counts[at].any()
        }
    return found
