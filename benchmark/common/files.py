"""Writing files so that a crash, a full disk or a second process never leaves half of one."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_NESTED = (dict, list, tuple)


def write_atomic(path: Path, content: bytes) -> None:
    """Afterwards `path` holds either what it held before or all of `content`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with partial.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except BaseException as error:
        partial.unlink(missing_ok=True)
        if isinstance(error, OSError) and error.filename is None:
            error.filename = str(path)
        raise
    with contextlib.suppress(OSError):  # some systems cannot open or sync a folder
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def write_if_changed(path: Path, content: bytes) -> None:
    if not path.is_file() or path.read_bytes() != content:
        write_atomic(path, content)


def json_bytes(value: Any) -> bytes:
    return (json.dumps(value, indent=1, allow_nan=False) + "\n").encode()


def read_state(path: Path) -> dict[str, Any]:
    """A JSON object that only saves work: missing or damaged, it counts as empty."""
    try:
        state = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return state if isinstance(state, dict) else {}


def state_folder(out: Path) -> Path:
    """Where locks and notes of work done are kept."""
    return untracked_folder(out, ".state")


@contextlib.contextmanager
def locked(out: Path, name: str, timeout: float = -1) -> Iterator[None]:
    from filelock import FileLock

    with FileLock(state_folder(out) / f"{name}.lock", timeout=timeout):
        yield


def file_stem(*parts: str) -> str:
    """A short name, readable and safe on every file system, for parts that may hold any text."""
    return "_".join(re.sub(r"[^A-Za-z0-9]+", "-", part).strip("-")[:40] for part in parts if part).lower()


def digest(value: Any) -> str:
    """A hash of a JSON value, whatever its spacing and the order of its keys."""
    return hashlib.sha256(json.dumps(_condensed(value), sort_keys=True).encode()).hexdigest()


def _condensed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _condensed(item) if isinstance(item, _NESTED) else item for key, item in value.items()}
    if not isinstance(value, _NESTED):
        return value
    if len(value) > 32:  # packing thousands of losses is far faster than printing them
        with contextlib.suppress(struct.error, OverflowError):
            return hashlib.sha256(struct.pack(f"<{len(value)}d", *value)).hexdigest()
    return [_condensed(item) if isinstance(item, _NESTED) else item for item in value]


def json_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def checksum(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest()


@contextlib.contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """A scratch folder that replaces `folder` on success. The caller holds a lock."""
    scratch = folder.with_name(folder.name + ".partial")
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        scratch.mkdir()
        yield scratch
        shutil.rmtree(folder, ignore_errors=True)
        scratch.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def untracked_folder(out: Path, name: str) -> Path:
    """A folder under `out` that git leaves alone, since `out` may be committed."""
    folder = out / name
    if not (folder / ".gitignore").is_file():
        write_atomic(folder / ".gitignore", b"*\n")
    return folder
