"""Progress bars for the passes over a corpus. They appear only when a pass is slow."""

import sys
from collections.abc import Iterator, Sequence

from tqdm import tqdm

DELAY = 2.0  # seconds
_STEP = 10_000


def progress(label: str, unit: str, total: int | None = None) -> tqdm:
    """On a terminal, a bar that goes when it is done; in a log, an update every 30 seconds."""
    interval = 0.2 if sys.stderr.isatty() else 15 * DELAY
    return tqdm(desc=label, total=total, unit=unit, unit_scale=True, delay=DELAY, mininterval=interval, leave=False)


def tracked(chunks: Sequence[str], label: str) -> Iterator[str]:
    with progress(label, " words", len(chunks)) as bar:
        for start in range(0, len(chunks), _STEP):
            yield from (part := chunks[start : start + _STEP])
            bar.update(len(part))
