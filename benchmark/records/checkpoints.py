"""Trained models on disk: a folder with `model.json`, the weights, the tokenizer and each held-out token's loss."""

import contextlib
import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmark.common.files import checksum, digest, staged, untracked_folder, write_atomic
from benchmark.errors import UsageError
from benchmark.records.record import Record

FORMAT_VERSION = 1
MANIFEST = "model.json"


def checkpoint_folder(out: Path, slot: str) -> Path:
    return out / "checkpoints" / slot


@contextlib.contextmanager
def writing(out: Path, slot: str, facts: dict[str, Any]) -> Iterator[Path]:
    """A scratch folder to fill; it becomes the checkpoint once it is whole."""
    with staged(untracked_folder(out, "checkpoints") / slot) as scratch:
        yield scratch
        files = {path.name: [checksum(path), *_stamp(path)] for path in scratch.iterdir()}
        manifest = json.loads(json.dumps({"format": FORMAT_VERSION, **facts, "files": files}))
        write_atomic(scratch / MANIFEST, json.dumps(manifest | {"checksum": digest(manifest)}, indent=1).encode())


def _stamp(path: Path) -> list[int]:
    return [path.stat().st_size, path.stat().st_mtime_ns]


class DamagedCheckpoint(UsageError):
    pass


def read_manifest(folder: Path, *, thorough: bool = True) -> dict[str, Any]:
    """Checks each file's checksum too; unless `thorough`, only if its size or time has changed."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] > FORMAT_VERSION:
            raise UsageError(f"{folder} was written by a newer pplboard (format {manifest['format']}). Upgrade it.")
        damaged = [] if manifest.pop("checksum") == digest(manifest) else [MANIFEST]
        for name, (expected, *stamp) in manifest["files"].items():
            path = folder / name
            if not path.is_file() or ((thorough or _stamp(path) != stamp) and checksum(path) != expected):
                damaged.append(name)
    except UsageError:
        raise
    except (OSError, ValueError, KeyError, TypeError):
        damaged = [MANIFEST]
    if damaged:
        with contextlib.suppress(OSError):  # a new time, so that the quick check of the next `run` reads it too
            os.utime(folder / damaged[0])
        raise DamagedCheckpoint(f"{folder / damaged[0]} is missing or damaged.")
    return manifest


def condition(out: Path, slot: str, key: str, *, thorough: bool = False) -> str:
    """`sound`, `damaged`, or `missing`: never kept, deleted on purpose, or of another result."""
    folder = checkpoint_folder(out, slot)
    aside = checkpoint_folder(out, f"{slot}.damaged")
    if not folder.is_dir():
        return "damaged" if aside.is_dir() else "missing"
    try:
        return "sound" if read_manifest(folder, thorough=thorough)["key"] == key else "missing"
    except DamagedCheckpoint as damage:
        shutil.rmtree(aside, ignore_errors=True)
        with contextlib.suppress(FileNotFoundError):
            folder.rename(aside)
        print(f"{damage} The checkpoint was set aside, and is made again.", file=sys.stderr)
        return "damaged"


def require_weights(out: Path, record: Record) -> dict[str, Any]:
    """Returns the manifest of the record's checkpoint."""
    if record.status != "ok":
        raise UsageError(f"{record.name} has no trained model, since it is {record.status}: {record.cause}")
    return open_manifest(checkpoint_folder(out, record.slot), record.key)


def open_manifest(folder: Path, key: str | None = None) -> dict[str, Any]:
    """Raises unless the folder holds a sound checkpoint, and that of the result `key` if one is given."""
    try:
        manifest = read_manifest(folder) if folder.is_dir() else None
    except DamagedCheckpoint as damage:
        raise UsageError(f"{damage} Repeat the `run` that made it, which trains it again.") from None
    if not manifest or key not in (None, manifest["key"]):
        raise UsageError(
            f"{folder.parent.parent} has the result {folder.name}, but not its weights. Train it with `run`, "
            "in a new --out and without --published-baselines."
        )
    return manifest
