"""Where this package lives, and where the user's files are once their folder has moved."""

import os
import sys
from pathlib import Path

PACKAGE = "benchmark"
ROOT = Path(__file__).parents[1]
"""The package's folder. In a checkout, `models`, `datamodules` and `published` in it are symbolic links."""


def absolute(path: Path) -> str:
    """Resolves every link but the last, so that a `runs` that is linked to another disk stays in its project."""
    return os.path.normpath(path.parent.resolve() / path.name)


def is_installed(file: Path) -> bool:
    """Whether it belongs to Python or to an installed package, and so not to the user's project."""
    prefixes = [Path(sys.prefix), Path(sys.base_prefix)]
    prefixes += [prefix.resolve() for prefix in prefixes]
    return "site-packages" in file.parts or any(map(file.is_relative_to, prefixes))


def relocate(path: str, old_out: str, out: Path, holding: str = "") -> str:
    """A stored path, moved as `out` has moved. If that holds no file `holding`, `out` has moved alone."""
    moved = os.path.normpath(Path(absolute(out), os.path.relpath(path, old_out)))
    return moved if Path(moved, holding).exists() else path
