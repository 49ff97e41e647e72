"""Names on the board. Each of the user's files gets its own, so that two of one name keep their own results."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from benchmark.common.files import json_bytes, locked, read_state, write_if_changed
from benchmark.common.paths import absolute, relocate
from benchmark.common.source import LAYER, Source, split_prefix
from benchmark.datamodules.corpora import DATASETS
from benchmark.errors import UsageError
from benchmark.planning.tasks import CONTROLS
from benchmark.records.record import Record
from benchmark.registry.plugins import identify, model_file

NAMES = "names.json"
_WITH_CONTROL = re.compile(rf"(?P<model>.+)\+(?P<control>{'|'.join(CONTROLS)})(?P<variant>\[.*\]|)")
_CLASS_IN = re.compile(r"(?P<place>.+?\.py|[\w.]+):(?P<name>\w+)(?P<rest>[\[@].*|)")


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
    path, claims = absolute(Path(given).expanduser()), read_state(out / NAMES).get("datasets", {})
    claimed = [name for name, (old, old_out) in claims.items() if relocate(old, old_out, out) == path]
    for name in [*claimed, str(given)]:
        sized = [other for other in known if re.fullmatch(rf"{re.escape(name)}-vocab\d+", other)]
        if name in known or len(sized) == 1:
            return name if name in known else sized[0]
    return str(given)


def without_control(text: str) -> tuple[str, str]:
    """`lstm+cache[layers=2]` is `lstm[layers=2]`, with the control `cache`."""
    match = _WITH_CONTROL.fullmatch(text)
    if match and _WITH_CONTROL.fullmatch(match["model"]):
        raise UsageError(f"{text} has two controls. Give each its own --model.")
    return (match["model"] + match["variant"], match["control"]) if match else (text, "")


def row_name(text: str, records: Sequence[Record]) -> str:
    """A stored plug-in may be named as it was to `run`, but another file's result must not answer for it."""
    if any(record.name == text for record in records):
        return text
    base, control = without_control(text)
    if control:
        model, bracket, variant = row_name(base, records).partition("[")
        return f"{model}+{control}{bracket}{variant}"
    form, rest = split_prefix(text)
    if form not in ("", LAYER) or not (match := _CLASS_IN.fullmatch(rest)):
        return text
    if match["place"].endswith(".py"):
        wanted = Path(match["place"]).expanduser().resolve()
    else:
        wanted = model_file(identify(f"{match['place']}:{match['name']}")[1]) or Path(match["place"])
    sources = {record.model: record.source for record in records if is_called(record.model, match["name"])}
    for model, source in sources.items():
        if model_file(Source.parse(source)) == wanted:
            return model + match["rest"]
    if f"{match['place']}:{match['name']}" in sources:
        return rest
    if sources:
        raise UsageError(f"No row was trained from {wanted}. Run it first, or name {' or '.join(sources)}.")
    return match["name"] + match["rest"]


def is_called(model: str, name: str) -> bool:
    """A plug-in that is `v2.py:Mine` on the board still answers to `Mine`."""
    return model == name or model.endswith(f".py:{name}")
