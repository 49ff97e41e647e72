"""Which versions of the source give the same results.

A result holds an id of the code that made it. An edit to code that can change a number gives another id at once.
`make pin` then trains small models with the new source. Where they come out as before, `revisions.json` maps the new
hash to the old id, so an upgrade leaves those results current.
"""

import functools
import json
from pathlib import Path
from typing import Any

from benchmark.common.files import digest
from benchmark.common.paths import PACKAGE, ROOT
from benchmark.common.source import PART_FORMS, SCRATCH, Source
from benchmark.datamodules.storage.cache import file_digest
from benchmark.errors import UsageError
from benchmark.registry.builtin import built_ins
from benchmark.registry.plugins import plug_in
from benchmark.registry.source_hash import file_fingerprint, imported_files

SCORER_VERSION = 1
"""Raised when a change to scoring makes new figures incomparable with old ones."""

LOCK_FILE = Path(__file__).with_name("revisions.json")
ANY_BUDGET = "any"

# The code that can change a number. A file under `models/` brings those that it imports from there.
_SCORING = "common/context_window datamodules/arrays datamodules/batches pipeline/cell_run pipeline/costs"
_SCORING += " pipeline/decoding scoring/aggregate scoring/breakdown scoring/scorer"
_FITTING = f"{_SCORING} pipeline/train_run pipeline/screen_run training/build training/settings training/sizing"
_TRAINING = f"{_FITTING} budgets training/callbacks training/config training/resume training/trainer"
_TRAINING += " training/compiling training/pairing models/transformer"
_CONTROL = f"{_SCORING} pipeline/derived_run pipeline/control_run pipeline/controls pipeline/mixtures"
SOURCES = {
    "plug-in": f"{_TRAINING} registry/presets models/base/module_adapter models/base/neural pipeline/pretrained_run",
    "layer": f"{_TRAINING} registry/presets models/base/parts",
    "sizing": "training/build training/settings training/sizing",
    "tuning": "pipeline/train_run training/tuning",
    "recall": "datamodules/recall pipeline/recall_run",
    "mixture": "pipeline/mixtures scoring/aggregate scoring/breakdown",
    "cache": f"{_CONTROL} models/wrappers/cache",
    "dynamic": f"{_CONTROL} models/wrappers/dynamic",
    "context": f"{_SCORING} pipeline/derived_run pipeline/context_run models/wrappers/limited_context",
}


@functools.cache
def pinned() -> dict[str, Any]:
    return json.loads(LOCK_FILE.read_bytes())


def source_files(name: str) -> set[Path]:
    """Of a built-in model, or of an entry of SOURCES."""
    model = built_ins().get(name)
    listed = SOURCES[name] if model is None else _TRAINING if model.kind == "neural" else _FITTING
    files = {ROOT / f"{file}.py" for file in listed.split()} | ({model.file} if model else set())
    return files.union(*map(_imported_model_files, filter(_is_model_file, files)))


def _is_model_file(file: Path) -> bool:
    return file.is_relative_to(ROOT / "models")


@functools.cache
def _imported_model_files(file: Path) -> list[Path]:
    return list(filter(_is_model_file, imported_files(file, [ROOT.parent], PACKAGE)))


@functools.cache
def source_hash(name: str) -> str:
    return digest(sorted(map(file_fingerprint, source_files(name))))


def unpinned_id(name: str, presets: str) -> str:
    return digest([name, presets, source_hash(name)])


def revision(name: str, presets: str = ANY_BUDGET) -> str:
    """A neural model has an id for each budget's presets, since a change may touch only one."""
    entry = pinned().get(name, {})
    if entry.get("source_hash") != source_hash(name):
        return unpinned_id(name, presets)
    return entry["ids"].get(presets) or entry["ids"][ANY_BUDGET]


def model_revisions(source: Source, presets: str) -> list[str]:
    """Ids of all the code of a model that is trained here. Raises OSError if a plug-in's file is gone."""
    if source.is_built_in and source.name in built_ins():
        return [revision(source.name, presets)]
    # A layer or a module takes a baseline's presets.
    harness = ["layer", "transformer"] if source.form in PART_FORMS else ["plug-in", "lstm", "transformer"]
    if plugin := plug_in(source):
        harness += plugin.named_baselines()
        harness += ["sizing"] if plugin.named_baselines() else []
        own = [source.form, plugin.class_name, *plugin.fingerprints()]
    elif source.form == SCRATCH:
        own = scratch_fingerprints(source)
    else:
        raise UsageError(f"This version of pplboard has no model '{source}'.")
    return [*(revision(name, presets) for name in harness), *own]


def scratch_fingerprints(source: Source) -> list[str]:
    return [file_fingerprint(ROOT / "registry/scratch.py"), file_digest(source.path) if source.path else source.name]


def pretrained_revisions(source: Source) -> list[str]:
    files = sorted(filter(Path.is_file, source.path.iterdir())) if source.path else []
    return [revision("plug-in", "smoke"), file_fingerprint(ROOT / "pipeline/pretrained.py"), *map(file_digest, files)]


def joined(ids: list[str]) -> str:
    return ids[0] if len(ids) == 1 else digest(ids)
