"""A count model on disk: a .npy file for each array, and a manifest with their checksums."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from benchmark.errors import ModelError

MANIFEST = "counts.json"
FORMAT = 1


def save_arrays(folder: Path, arrays: Mapping[str, np.ndarray], facts: Mapping[str, Any]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, values in arrays.items():
        partial = folder / f"{name}.partial"  # `values` may be mapped from the file that it replaces
        with partial.open("wb") as file:
            np.save(file, values, allow_pickle=False)
        partial.replace(folder / f"{name}.npy")
    checksums = {name: _checksum(values) for name, values in arrays.items()}
    manifest = {"format": FORMAT, "facts": facts, "checksums": checksums}
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")


def load_arrays(folder: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    path = folder / MANIFEST
    try:
        manifest = json.loads(path.read_text(encoding="utf-8"))
        if manifest["format"] != FORMAT:
            raise ValueError(f"it has format {manifest['format']}, not {FORMAT}")
        facts, arrays = dict(manifest["facts"]), {}
        for name, checksum in dict(manifest["checksums"]).items():
            path = folder / f"{name}.npy"
            arrays[name] = np.asarray(np.lib.format.open_memmap(path, "r"))
            if _checksum(arrays[name]) != checksum:
                raise ValueError("its checksum has changed")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ModelError(f"{path} is missing or damaged ({error}). Train the model again with `run`.") from None
    return arrays, facts


def _checksum(values: np.ndarray) -> str:
    return f"{values.dtype.str} x {values.size}, crc32 {zlib.crc32(values.data):08x}"
