"""A count model on disk: a .npy file for each array, and a manifest that lists them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from benchmark.errors import ModelError

MANIFEST = "counts.json"


def save_arrays(folder: Path, arrays: Mapping[str, np.ndarray], facts: Mapping[str, Any]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, values in arrays.items():
        partial = folder / f"{name}.partial"  # `values` may be mapped from the file that it replaces
        with partial.open("wb") as file:
            np.save(file, values, allow_pickle=False)
        partial.replace(folder / f"{name}.npy")
    (folder / MANIFEST).write_text(json.dumps({"facts": facts, "arrays": list(arrays)}, indent=1), encoding="utf-8")


def load_arrays(folder: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    path = folder / MANIFEST
    try:
        manifest = json.loads(path.read_text(encoding="utf-8"))
        facts, arrays = dict(manifest["facts"]), {}
        for name in manifest["arrays" if "arrays" in manifest else "checksums"]:  # the second is format 1
            path = folder / f"{name}.npy"
            arrays[name] = np.asarray(np.lib.format.open_memmap(path, "r"))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ModelError(f"{path} is missing or damaged ({error}). Train the model again with `run`.") from None
    return arrays, facts
