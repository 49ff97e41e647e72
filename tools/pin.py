"""Brings revisions.json up to date after an edit: results stay current where the golden traces have not moved."""

import argparse
import dataclasses
import json
from pathlib import Path
from typing import Any

from benchmark.budgets import BUDGETS, RECIPE
from benchmark.common.files import digest
from benchmark.common.source import Source
from benchmark.planning.staleness import stale_keys
from benchmark.records.store import shipped_records
from benchmark.registry.builtin import built_ins
from benchmark.registry.loading import load_class
from benchmark.registry.revisions import LOCK_FILE, pinned, source_hash, unpinned_id
from tests.golden.traces import GOLDEN, agree, budgets_of, run_traces


def pin_model(name: str, traces: dict[str, Any], old: dict[str, Any], forced: bool) -> tuple[dict, dict]:
    """The model's entry in revisions.json, and its traces. One that still holds is kept, so drift cannot add up."""
    before, entry = pinned().get(name, {}), {"source_hash": source_hash(name)}
    moved = {case for case in traces if case in old and not agree(old[case], traces[case])}
    if name in built_ins():
        defaults = dataclasses.asdict(load_class(Source.parse(name)).Settings())
        entry["defaults"] = defaults
        moved |= {f"default {key}" for key, was in before.get("defaults", {}).items() if defaults.get(key) != was}
    ids = {}
    for budget in budgets_of(name):
        reasons = sorted(case for case in moved if case.partition(":")[0] not in {*BUDGETS, RECIPE} - {budget})
        ids[budget] = before.get("ids", {}).get(budget)
        if forced or reasons or not ids[budget]:
            print(f"{name} ({budget}) gets a new id: {'; '.join(reasons) or ('forced' if forced else 'it is new')}.")
            # Forced twice on one source, it must still change.
            fresh = unpinned_id(name, budget)
            ids[budget] = digest([fresh, ids[budget]]) if forced else fresh
    kept = {case: trace if case in moved else old.get(case, trace) for case, trace in traces.items()}
    return entry | {"ids": ids}, kept


def write_by_line(path: Path, value: dict[str, dict[str, Any]]) -> None:
    """A line for each inner item, which keeps a diff readable."""
    blocks = (
        f'"{name}": {{\n' + ",\n".join(f" {json.dumps(key)}: {json.dumps(item)}" for key, item in items.items()) + "\n}"
        for name, items in value.items()
    )
    path.write_text("{\n" + ",\n".join(blocks) + "\n}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--force", nargs="+", default=[], metavar="MODEL", help="for code that only a GPU reaches")
    args = parser.parse_args()
    golden, lock, traces = json.loads((GOLDEN / "traces.json").read_bytes()), {}, run_traces()
    if unknown := set(args.force) - set(traces):
        parser.error(f"there is no model {min(unknown)}; choose from {', '.join(traces)}")
    for name in traces:
        lock[name], traces[name] = pin_model(name, traces[name], golden.get(name, {}), name in args.force)
    write_by_line(LOCK_FILE, lock)
    write_by_line(GOLDEN / "traces.json", traces)
    pinned.cache_clear()
    keys = stale_keys(records := shipped_records())
    stale = [record for record in records if record.key in keys]
    trained = [record for record in stale if not record.input_keys]
    hours = sum(record.train_seconds or 0 for record in trained) / 3600
    print(f"{len(stale)} published results are stale; they took {hours:.1f} hours to train.")


if __name__ == "__main__":
    main()
