"""Where this package lives, so that no other module's meaning changes when its file moves."""

from pathlib import Path

PACKAGE = "benchmark"
ROOT = Path(__file__).parents[1]
"""The package's folder. In a checkout, `models`, `datamodules` and `published` in it are symbolic links."""
