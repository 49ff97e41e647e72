"""Which versions of the source give the same results.

A result's key holds a hash of the source that made it, so any edit makes it stale at once. `make pin` then trains
small models with the new source. Where they come out as before, `revisions.json` maps the new hash to the old id.
"""

import functools
import json
from pathlib import Path
from typing import Any, NamedTuple

from benchmark.allowances import RUNG_SCALES
from benchmark.common.files import digest
from benchmark.common.paths import PACKAGE, ROOT
from benchmark.datamodules.storage.cache import file_digest
from benchmark.errors import UsageError
from benchmark.registry.builtin import built_ins
from benchmark.registry.plugins import kind_of, plug_in
from benchmark.registry.source_hash import file_fingerprint, import_statements, imported_files

SCORER_VERSION = 1
"""Raised when a change to scoring makes new figures incomparable with old ones."""

LOCK_FILE = Path(__file__).with_name("revisions.json")
ANY_BUDGET = "any"


@functools.cache
def pinned() -> dict[str, Any]:
    return json.loads(LOCK_FILE.read_bytes())


@functools.cache
def source_hash(name: str) -> str:
    """Of all the code that a worker runs for a built-in model, or for "plug-in", "tuning" or "mixture"."""
    start = ROOT / ("pipeline/mixtures.py" if name == "mixture" else "scheduling/worker_main.py")
    # A worker also imports the baselines, for the presets of plug-ins. They count only for the results that use them.
    files = {path for path in _with_imports(start) if path.parent != ROOT / "models"}
    if name in built_ins():
        files.update(_with_imports(built_ins()[name].file))
    return digest(sorted(map(file_fingerprint, files)))


@functools.cache
def _with_imports(file: Path) -> list[Path]:
    return imported_files(file, [ROOT.parent], PACKAGE)


def unpinned_id(name: str, budget: str) -> str:
    return digest([name, budget, source_hash(name)])


def revision(name: str, budget: str = ANY_BUDGET) -> str:
    entry = pinned().get(name, {})
    if entry.get("source_hash") != source_hash(name):
        return unpinned_id(name, budget)
    return entry["ids"][budget]


class Code(NamedTuple):
    """What decides which code a cell runs."""

    source: str
    budget: str
    tuned: bool = False
    control: str = ""
    limits_context: bool = False
    rung: int = 0


def code_digest(code: Code) -> str:
    """Names the code that a result depends on. Raises OSError if a plug-in's file is gone."""
    source, budget, tuned, control, limits_context, rung = code
    files = ["pipeline/controls.py", "models/wrappers/base.py", f"models/wrappers/{control}.py"] if control else []
    files += ["models/wrappers/base.py", "models/wrappers/limited_context.py"] if limits_context else []
    parts = [_model_digest(source, budget, tuned), *(file_fingerprint(ROOT / file) for file in files)]
    parts += [f"rung {RUNG_SCALES.get(rung)}"] if rung else []
    return parts[0] if len(parts) == 1 else digest(parts)


def _model_digest(source: str, budget: str, tuned: bool) -> str:
    kind = kind_of(source)
    if kind in ("count", "mixture"):
        return revision(source if kind == "count" else "mixture")
    if source in built_ins():
        parts = [revision(source, budget)]
    elif plugin := plug_in(source):
        own = plugin.own_files()
        parts = [revision("plug-in", budget), plugin.class_name]
        parts += sorted(f"{path.name} {file_fingerprint(path)}" for path in own)
        # No trace shows whether a probe would now refuse this model.
        parts += [file_fingerprint(ROOT / "scoring" / name) for name in ("probes.py", "float64.py")]
        if source.startswith("layer:"):
            parts += [revision("transformer", budget), *_adapter_parts("layer_adapter.py", "module_io.py")]
        else:
            parts += _module_parts(budget)
        if any(names[0] == PACKAGE for path in own for _, names in import_statements(path)):  # it builds on ours
            parts += [_model_digest(name, budget, tuned=False) for name in built_ins()]
    elif source.startswith("scratch:"):
        name = source.removeprefix("scratch:")
        parts = [revision("plug-in", budget), *_module_parts(budget), file_fingerprint(ROOT / "registry/scratch.py")]
        parts += [file_digest(Path(name)) if name.startswith("/") else name]
    elif kind == "pretrained":
        parts = [revision("plug-in", "smoke"), file_fingerprint(ROOT / "pipeline" / "pretrained.py")]
        if source.startswith("hf:/"):
            parts += [file_digest(path) for path in sorted(Path(source[3:]).iterdir()) if path.is_file()]
    else:
        raise UsageError(f"This version of pplboard has no model '{source}'.")
    if kind == "neural" and source not in built_ins():  # it starts from a baseline's tuned settings
        parts += [file_digest(ROOT / "configs" / "presets.json")]
    parts += [revision("tuning")] if tuned else []
    return parts[0] if len(parts) == 1 else digest(parts)


def _module_parts(budget: str) -> list[str]:
    """A plain module takes a baseline's presets."""
    return [revision("lstm", budget), revision("transformer", budget), *_adapter_parts("module_*.py")]


def _adapter_parts(*patterns: str) -> list[str]:
    """One traced module cannot stand for every form that is read, so any edit to these files counts."""
    files = [path for pattern in ("constructor.py", *patterns) for path in sorted((ROOT / "models/base").glob(pattern))]
    return [file_fingerprint(path) for path in (ROOT / "registry/presets.py", *files)]
