"""Reads a result of version 0.2 or before as today's would state it, so that it is not trained again for nothing.

Those versions hashed some files directly. version-0.2.json has these hashes, and the first id of each newer entry of
revisions.json is their digest. Once `make pin` has renewed that id, the old results no longer match.
"""

import functools
import json
from dataclasses import replace
from pathlib import Path

from benchmark.budgets import RUNG_SCALES
from benchmark.common.files import digest
from benchmark.common.paths import PACKAGE
from benchmark.common.source import LAYER, SCRATCH
from benchmark.planning import presets
from benchmark.planning.cell import Cell
from benchmark.planning.configs import shipped_configs
from benchmark.planning.tasks import task_of
from benchmark.records.record import TUNED_SETTINGS, Record
from benchmark.registry.builtin import built_ins
from benchmark.registry.plugins import plug_in
from benchmark.registry.revisions import joined, pinned, revision, scratch_fingerprints

_OLD_VERSIONS = ("", "0.1.0", "0.2.0")


def upgraded(record: Record, cell: Cell) -> Record:
    """`cell` is in the record's row, and says where its code is now."""
    if record.pplboard_version not in _OLD_VERSIONS or record.presets_from or record.kind in ("mixture", "pretrained"):
        return record
    if record.code_digest == _old_code(record, cell) and not _would_differ(record, cell):
        record = replace(record, code_digest=cell.code)
    if record.kind == "neural" and record.status == "ok" and not record.input_keys:
        record = _with_inherited_settings(record, cell)
    return replace(record, shipped_config=task_of(record) == shipped_configs().get(record.name))


def _would_differ(record: Record, cell: Cell) -> bool:
    """Whether its settings may now be treated otherwise: searches hold them, and small changes keep one width."""
    names = record.overrides.keys()
    if record.kind != "neural":
        return False
    plugin = plug_in(cell.task.source)
    if plugin and plugin.named_baselines() and any(b"presets" in path.read_bytes() for path in plugin.own_files()):
        return True  # a subclass's presets took the place of its parent's
    shared = pinned()["lstm"]["defaults"].keys() & pinned()["transformer"]["defaults"].keys()
    is_fitted = not (record.allowance.is_recipe or (record.width_setting or "width") in names)
    return (
        "vectors" in names or bool(record.trials and names & set(TUNED_SETTINGS)) or bool(is_fitted and names - shared)
    )


def _old_code(record: Record, cell: Cell) -> str:
    source, budget = cell.task.source, cell.budget.presets
    module = [revision("lstm", budget), revision("transformer", budget), *_old_hashes()["module"]]
    if plugin := plug_in(source):
        ids = [revision("plug-in", budget), plugin.class_name, *plugin.fingerprints(), *_old_hashes()["probes"]]
        ids += [revision("transformer", budget), *_if_unchanged("layer", budget)] if source.form == LAYER else module
        if PACKAGE in plugin.imported_packages():
            ids += [revision(name, budget) for name in built_ins()]
    elif source.form == SCRATCH:
        ids = [revision("plug-in", budget), *module, *scratch_fingerprints(source)]
    else:
        ids = [revision(source.name, budget)]
    if not source.is_built_in:
        ids += _old_hashes()["presets"]  # what it took from that file is checked as `inherited`
    ids = [joined([*ids, revision("tuning")] if record.trials else ids)]
    ids += _if_unchanged(record.control, budget) if record.control else []
    ids += _if_unchanged("context", budget) if record.context_length else []
    return joined([*ids, f"rung {RUNG_SCALES.get(record.rung)}"] if record.rung else ids)


def _with_inherited_settings(record: Record, cell: Cell) -> Record:
    """The record does not say whose tuned settings it took, but they are where its own search began."""
    start = record.settings | (record.tuning["trials"][0]["settings"] if record.trials and record.tuning else {})

    def inherited(baseline: str) -> dict[str, float]:
        tuned = presets.tuned_settings(baseline, cell)
        return {name: start[name] for name in tuned if name in start and name not in record.overrides | record.start}

    def agreeing(baseline: str) -> dict[str, float]:
        return dict(inherited(baseline).items() & presets.tuned_settings(baseline, cell).items())

    source, plugin = cell.task.source, plug_in(cell.task.source)
    if parents := [source.name] if source.is_built_in else plugin and plugin.named_baselines():
        return replace(record, presets_from=parents[0], inherited=inherited(parents[0]))
    nearer = max(("transformer", "lstm"), key=lambda baseline: len(agreeing(baseline)))
    return replace(record, presets_from=nearer, inherited=agreeing(nearer))


def _if_unchanged(name: str, budget: str) -> list[str]:
    hashes = _old_hashes()[name]
    return hashes if revision(name, budget) == digest(hashes) else ["changed"]


@functools.cache
def _old_hashes() -> dict[str, list[str]]:
    return json.loads(Path(__file__).with_name("version-0.2.json").read_bytes())
