"""The cache folder: checksums, locks, and entries that appear whole or not at all."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmark.common.files import checksum, json_digest
from benchmark.datamodules.errors import DataError

LARGE_FILE = 16 << 20


def cache_root() -> Path:
    if chosen := os.environ.get("PPLBOARD_CACHE"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("pplboard")


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def file_digest(path: Path) -> str:
    """SHA-256 of a file. That of a large one is remembered for as long as nothing writes to it."""
    if path.stat().st_size < LARGE_FILE:
        return checksum(path)
    memo = _memo(path)
    with suppress(OSError, ValueError):
        if len(known := memo.read_text("ascii")) == 64:
            return known
    digest = checksum(path)
    if memo == _memo(path):
        with suppress(OSError):
            memo.parent.mkdir(parents=True, exist_ok=True)
            memo.write_text(digest)
    return digest


def _memo(path: Path) -> Path:
    stat = path.stat()
    state = [stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
    return cache_root() / "digests" / json_digest(state)[:32]


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Lets one process at a time work on a cache entry. The lock dies with its process."""
    import filelock

    lock = filelock.FileLock(path.with_name(path.name + ".lock"))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=1)
    except filelock.Timeout:
        say(f"Waiting for another process that is making {path}")
        lock.acquire()
    except OSError as error:
        raise unwritable(error) from error
    try:
        yield
    finally:
        lock.release()


def unwritable(error: OSError) -> DataError:
    return DataError(
        f"Cannot write to the cache {cache_root()} ({error.strerror or error}). "
        "Make room there, or set PPLBOARD_CACHE to another folder."
    )


def set_aside(path: Path, problem: str) -> None:
    aside = path.with_name(f"{path.name}.damaged-{time.time_ns()}")
    path.rename(aside)
    say(f"{problem} It is set aside as {aside}, and will be made again.")
