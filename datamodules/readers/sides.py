"""Recognises train, valid and test in the names of files and folders, and in the cells of a column."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from pathlib import PurePath
from typing import Any

from benchmark.datamodules.errors import DataError
from benchmark.datamodules.request import SIDES

_USUAL = {"train": "train|training", "valid": "valid|validation|val|dev", "test": "test|testing"}
_RARER = {"train": "", "valid": "|validate|devel|development|eval|evaluation", "test": "|hold.?out|held.?out"}
_ANY = {side: _USUAL[side] + _RARER[side] for side in SIDES}
# A name is matched as (what comes before the side)(the side)(what comes after it). The first form is tried first,
# so that train_labels.txt is not read beside train.txt.
_AT_THE_END = r"(.*[._ =-]|)({})()(?:[._ -]?(?:\d+(?:-of-\d+)?(?:-[0-9a-f]+)?|set|data|split))?", _USUAL
_ANYWHERE = r"(.*[^a-z]|)({})(?:set|data)?([^a-z].*|)", _ANY
_TRUTH = dict.fromkeys(("true", "yes", "1", "1.0"), True) | dict.fromkeys(("false", "no", "0", "0.0"), False)
_FEW_FILES = 20  # among more, Test.txt and Training.txt are more likely articles

_Sides = dict[PurePath, tuple[str, int]]


def side_named(value: object) -> str | None:
    """The side that a cell, or a part of a Hub dataset, names."""
    text = str(value).strip().lower()
    return next((side for side in SIDES if re.fullmatch(rf"({_ANY[side]})([ _-]?set)?", text)), None)


def flags_as_side(cells: dict[str, Any]) -> dict[str, Any]:
    """A row with flags such as `is_test`, with the side that they give in place of the first of them."""
    flags = _flag_columns(tuple(cells))
    values = {side: _TRUTH.get(str(cells[column]).strip().lower()) for side, column in flags.items()}
    if not values or None in values.values():
        return cells
    rest = next((side for side in ("train", "test", "valid") if side not in flags), "none")
    flagged = " and ".join(side for side in values if values[side])
    return cells | {next(iter(flags.values())): flagged or rest}


@functools.lru_cache(maxsize=64)
def _flag_columns(names: tuple[str, ...]) -> dict[str, str]:
    matches = ((re.fullmatch("(?i)i[sn][ _-]?(.+)", name), name) for name in names)
    return {side: name for match, name in matches if match and (side := side_named(match[1]))}


def lacks_valid(found: Collection[str]) -> bool:
    """Whether these are train and one held-out side, so that valid can be taken out of train."""
    return len(found) == 2 and "train" in found


def require_train(found: Collection[str], where: object, noun: str) -> None:
    if "train" not in found:
        raise DataError(
            f"{where} has {' and '.join(side for side in SIDES if side in found)} but no train {noun}: "
            "add it, or pass --cuts 80/10/10 to pool the text and cut it afresh."
        )


def sides_by_name(names: Sequence[PurePath]) -> _Sides:
    """For each file of a given split, its side and which part of its path says so. Empty if there is no such split.

    `names` are relative paths without suffixes. A side's word in a few unrelated titles makes no split: the names
    must differ in that word alone, or be most of the files, or have no spaces and be among few. If those few
    give only two sides, one name must begin with its side.
    """
    # The outermost part that names a side decides, unless that finds fewer sides: train_test_split/train.txt.
    attempts = [_match(names, *form, outermost) for form in (_AT_THE_END, _ANYWHERE) for outermost in (True, False)]
    best = max(attempts, key=_count)
    return best if _count(best) > 1 else {}


def _match(names: Sequence[PurePath], form: str, spellings: dict[str, str], outermost: bool) -> _Sides:
    patterns = {side: re.compile(form.format(spellings[side])) for side in SIDES}
    found, templates = {}, defaultdict(set)
    for name in names:
        for depth, part in sorted(enumerate(name.parts), reverse=not outermost):
            words = re.sub("(?<=[a-z])(?=[A-Z])", " ", part).lower()
            if matches := [(side, match) for side in SIDES if (match := patterns[side].fullmatch(words))]:
                side, match = max(matches, key=lambda pair: pair[1].start(2))
                found[name] = side, depth
                templates[name.parts[:depth], match[1], match[3]].add(side)
                break
    neighbours = Counter(name.parts[:-1] for name in names)
    alike = any(
        len(sides) == 3 or (len(sides) == 2 and neighbours[folder] <= _FEW_FILES)
        for (folder, _, _), sides in templates.items()
    )
    titles = any(" " in name.parts[depth] for name, (_, depth) in found.items())
    prominent = _count(found) == 3 or any(not before for _, before, _ in templates)
    among_few = len(names) <= _FEW_FILES and prominent and not titles
    return found if alike or among_few or 2 * len(found) > len(names) else {}


def _count(found: _Sides) -> int:
    return len({side for side, _ in found.values()})
