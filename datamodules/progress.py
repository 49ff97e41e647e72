"""Progress bars for the passes over a corpus. They appear only when a pass is slow."""

import sys
from collections.abc import Iterable

from tqdm import tqdm

DELAY = 2.0  # seconds


def progress(label: str, unit: str, total: int | None = None, items: Iterable[str] | None = None) -> tqdm:
    """On a terminal, a bar that goes when it is done; in a log, an update every 30 seconds."""
    interval = 0.2 if sys.stderr.isatty() else 15 * DELAY
    return tqdm(items, label, total, unit=unit, unit_scale=True, delay=DELAY, mininterval=interval, leave=False)
