"""Room for the arrays that estimation builds: in memory when they are sure to fit, else on disk."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

_CGROUP_FILES = {  # by controller: its folder, the limit, and the use that cannot be reclaimed
    "": ("", "memory.max", "anon"),
    "memory": ("memory", "memory.limit_in_bytes", "total_rss"),
}


def available_memory(membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> int:
    """Free bytes, within the limits of any container or batch job that holds this process."""
    return max(0, min([psutil.virtual_memory().available, *_cgroup_headrooms(membership, root)]))


def _cgroup_headrooms(membership: Path, root: Path) -> Iterator[int]:
    try:
        entries = [line.split(":", 2) for line in membership.read_text().splitlines()]
    except OSError:
        return
    for _, controller, group in entries:
        if controller not in _CGROUP_FILES:
            continue
        mount, limit_file, used = _CGROUP_FILES[controller]
        own = Path(group.lstrip("/"))
        for folder in (root / mount / ancestor for ancestor in (own, *own.parents)):
            with suppress(OSError, ValueError):  # no such file, or the limit is "max"
                limit = int((folder / limit_file).read_text())
                statistics = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                yield limit - int(statistics.get(used, 0))


class Column:
    """An array that is written once, from front to back."""

    def __init__(self, dtype: type, capacity: int) -> None:
        self._values: np.ndarray = np.empty(capacity, dtype)  # pages that are never written take no memory
        self.length = 0

    def append(self, values: np.ndarray) -> None:
        self._values[self.length : self.length + len(values)] = values
        self.length += len(values)

    def finish(self) -> np.ndarray:
        return self._values[: self.length]


class DiskColumn(Column):
    """A column in a nameless file, which goes when its array does, even if the process is killed."""

    def __init__(self, dtype: type, folder: Path | None, open_files: ExitStack) -> None:
        super().__init__(dtype, 0)
        if folder is not None:
            folder.mkdir(parents=True, exist_ok=True)
        self._file = open_files.enter_context(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115

    def append(self, values: np.ndarray) -> None:
        self._file.write(np.ascontiguousarray(values, self._values.dtype).data)
        self.length += len(values)

    def finish(self) -> np.ndarray:
        with self._file:
            self._file.flush()
            return np.asarray(np.memmap(self._file, self._values.dtype, "r")) if self.length else self._values


@dataclass(frozen=True)
class Workspace:
    memory: int  # bytes
    largest_result: int  # bytes, if every n-gram were distinct
    folder: Path | None
    open_files: ExitStack

    @property
    def on_disk(self) -> bool:
        return self.largest_result > 0.8 * self.memory

    @property
    def shard_size(self) -> int:
        """Positions of the text that one scan collects, at 8 bytes each."""
        return min(2**25, max(2**10, self.memory // 64))

    @property
    def block_size(self) -> int:
        """Items worked on at once: few enough to stay in the processor's cache."""
        return min(2**16, self.shard_size // 8)

    def column(self, dtype: type, capacity: int) -> Column:
        return DiskColumn(dtype, self.folder, self.open_files) if self.on_disk else Column(dtype, capacity)
