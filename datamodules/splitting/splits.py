"""Gives each document a side, or a reason why it has none."""

from dataclasses import dataclass, field

import numpy as np

from benchmark.datamodules.arrays import mix
from benchmark.datamodules.corpus import NO_SIDE, Corpus
from benchmark.datamodules.errors import DataError
from benchmark.datamodules.request import SIDES
from benchmark.datamodules.splitting.cuts import Cuts, parse_cuts
from benchmark.datamodules.splitting.duplicates import Overlap, PlainWords, find_overlap
from benchmark.datamodules.storage.interned import Spool

TRAIN, VALID, TEST = range(3)


@dataclass
class Split:
    name: str
    sides: np.ndarray
    method: str = "the sides that the source gives"
    as_given: np.ndarray | None = None  # the source's own sides, where they are kept
    dropped: dict[str, np.ndarray] = field(default_factory=dict)  # reason -> documents
    overlaps: dict[str, Overlap] = field(default_factory=dict)  # held-out side -> what earlier sides show of it

    def members(self, side: int) -> np.ndarray:
        return np.flatnonzero(self.sides == side)

    def drop(self, documents: np.ndarray, reason: str) -> None:
        if len(documents):
            self.sides[documents] = NO_SIDE
            self.dropped[reason] = np.append(self.dropped.get(reason, documents[:0]), documents)


def make_split(corpus: Corpus, name: str, words: PlainWords) -> Split:
    spool = words.spool
    given = spool.given_sides != NO_SIDE
    if name == "standard" and not given.any():
        raise DataError(f"{corpus.name} has no published split: leave out --split standard.")
    keeps_sides = name == "standard" or (given.any() and corpus.cuts is None)
    if keeps_sides and not given.all():
        raise DataError(
            f"Document {spool.names([int(np.argmin(given))])[0]!r} has no side: give one to all or to none."
        )
    split = Split(name, spool.given_sides.copy() if keeps_sides else np.zeros(len(spool), np.int8))
    split.drop(np.flatnonzero(spool.lengths == 0), "no text")
    if keeps_sides:
        split.as_given = split.sides.copy()
    else:
        _cut(corpus, spool, split)
    for side in (VALID, TEST):
        earlier = np.flatnonzero((split.sides != NO_SIDE) & (split.sides < side))
        overlap = split.overlaps[SIDES[side]] = find_overlap(words, split.members(side), earlier)
        if name == "strict":
            split.drop(overlap.documents[overlap.exact], "a copy of a document on an earlier side")
            split.drop(overlap.documents[overlap.duplicate & ~overlap.exact], "a near copy of text on an earlier side")
    return split


def _cut(corpus: Corpus, spool: Spool, split: Split) -> None:
    cuts = parse_cuts(corpus.cuts)
    present = split.sides != NO_SIDE
    dated = np.isfinite(spool.earliest) | np.isfinite(spool.latest)
    if dated.any() or corpus.drops_undated:
        undated = np.flatnonzero(present & ~dated)
        if len(undated) and not corpus.drops_undated:
            raise DataError(f"Document {spool.names(undated[:1])[0]!r} has no date, though others do: give it one.")
        split.drop(undated, "no date")
        _cut_by_time(spool, split, cuts)
    elif cuts.dated:
        raise DataError(f"--cuts gives dates, but {corpus.name} has none: give shares, or name the --date-column.")
    else:
        _cut_by_hash(spool, split, cuts)
    _drop_later_versions(spool, split)
    if corpus.heldout_words:
        for side in (VALID, TEST):
            _cap(spool, split, side, corpus.heldout_words)


def _cut_by_time(spool: Spool, split: Split, cuts: Cuts) -> None:
    kept = np.flatnonzero(split.sides != NO_SIDE)
    earliest, latest = spool.earliest[kept], spool.latest[kept]
    bounds = np.array(cuts[:2]) if cuts.dated else _nearest_cuts(earliest, spool.words[kept], cuts, "dates")
    sides = np.searchsorted(bounds, earliest, "right")
    split.sides[kept] = sides
    split.drop(kept[sides != np.searchsorted(bounds, latest, "right")], "its date interval crosses a cut")
    split.method = "cut by date"


def _cut_by_hash(spool: Spool, split: Split, cuts: Cuts) -> None:
    kept = np.flatnonzero(split.sides != NO_SIDE)
    keys = mix(spool.id_hashes[kept])
    split.sides[kept] = np.searchsorted(_nearest_cuts(keys, spool.words[kept], cuts, "articles"), keys, "right")
    split.method = "cut by a stable hash of each article's id"


def _nearest_cuts(keys: np.ndarray, words: np.ndarray, cuts: Cuts, kind: str) -> np.ndarray:
    """The keys at which valid and test begin, as near to the wanted shares as leaves something on each side."""
    distinct, owners = np.unique(keys, return_inverse=True)
    if len(distinct) < 3:
        remedy = "add more, or pass --date-column none to split without dates" if kind == "dates" else "add more"
        raise DataError(f"Three sides need at least 3 different {kind}, and the corpus has {len(distinct)}: {remedy}.")
    weights = np.bincount(owners, words)
    before = (np.cumsum(weights) - weights) / weights.sum()
    first = 1 + int(np.argmin(np.abs(before[1:-1] - cuts.first)))
    second = first + 1 + int(np.argmin(np.abs(before[first + 1 :] - cuts.second)))
    return distinct[[first, second]]


def _drop_later_versions(spool: Spool, split: Split) -> None:
    for side in (VALID, TEST):
        members = np.flatnonzero((split.sides == side) & spool.has_id)
        earlier = spool.id_hashes[(split.sides != NO_SIDE) & (split.sides < side) & spool.has_id]
        split.drop(members[np.isin(spool.id_hashes[members], earlier)], "its article has a version on an earlier side")


def _cap(spool: Spool, split: Split, side: int, words: int) -> None:
    members = split.members(side)
    members = members[np.argsort(mix(spool.id_hashes[members]), kind="stable")]
    before = np.cumsum(spool.words[members], dtype=np.int64) - spool.words[members]
    split.drop(np.sort(members[before >= words]), "its side is already of the published size")
