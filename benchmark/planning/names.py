"""Gives each of the user's files a name of its own on the board, so that two of one name keep their own results."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from benchmark.common.files import json_bytes, locked, read_state, write_if_changed
from benchmark.common.paths import absolute, relocate
from benchmark.datamodules.corpora import DATASETS

NAMES = "names.json"


def claim_name(out: Path, wanted: str, path: Path, suffix: str = "", taken: Mapping[str, Path] = {}) -> str:
    """`wanted` for the first file to ask; for a later one, the end of its path and `suffix`.

    The claim is written down before anything is trained, so runs that start together agree. `taken` has names that
    are in use without a claim.
    """
    with locked(out, "names"):
        claims = read_state(out / NAMES)
        group = claims.setdefault(suffix or "datasets", {})
        owners = {**taken, **{name: Path(relocate(old, old_out, out)) for name, (old, old_out) in group.items()}}
        name = next((name for name, owner in owners.items() if owner == path), None)
        if name is None:
            others = [owner for owner in owners.values() if owner.exists()]
            ends = [Path(*path.parts[-depth:]) for depth in range(1, len(path.parts) + 1)]
            distinct = [end for end in ends if all(other.parts[-len(end.parts) :] != end.parts for other in others)]
            names = [wanted, *(f"{end}{suffix}" for end in distinct)]
            # A file that is gone has most likely been moved here.
            vacated = [name for name in names if name in owners and owners[name] not in others]
            name = vacated[-1] if vacated else next(name for name in names if name not in owners)
        group[name] = [str(path), absolute(out)]
        write_if_changed(out / NAMES, json_bytes(claims))
    if name != wanted:
        print(f"{path}{suffix} is called {name} on this board.")
    return name


def dataset_name(out: Path, given: str | Path | None, known: Collection[str]) -> str | None:
    """Which of the `known` datasets is meant by a name, or by the path that `run` was given."""
    if given is None:
        return None
    if given in DATASETS:
        return str(given)
    from benchmark.datamodules.corpora.local import display_name

    path = Path(given).expanduser()
    claims = read_state(out / NAMES).get("datasets", {})
    claimed = [name for name, (old, old_out) in claims.items() if relocate(old, old_out, out) == absolute(path)]
    unclaimed = [name for name in [display_name(path)] if name not in claims]  # as version 0.1 stored it
    for name in [*claimed, str(given), *unclaimed]:
        sized = [other for other in known if re.fullmatch(rf"{re.escape(name)}-vocab\d+", other)]
        if name in known or len(sized) == 1:
            return name if name in known else sized[0]
    return str(given)
