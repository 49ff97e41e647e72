"""Shows each cell in W&B while it trains, by following the file that Lightning's logger writes.

So a worker needs no network and no W&B client, and nothing that W&B does can reach it.
"""

import contextlib
import csv
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmark.pipeline.job import Job
from benchmark.records.store import Store
from benchmark.tracking.sync import Tracker

_POLL_SECONDS = 3


@contextlib.contextmanager
def following(tracker: Tracker) -> Iterator[None]:
    """Follows the cells of the tracker's run."""
    stop, shown = threading.Event(), dict[str, int]()

    def follow() -> None:
        while tracker.is_on and not stop.wait(_POLL_SECONDS):
            with contextlib.suppress(Exception):  # a file may be half written, or gone; the next look will do
                show_progress(tracker, shown)

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def show_progress(tracker: Tracker, shown: dict[str, int]) -> None:
    """`shown` has the number of points that each running cell's slot has been sent."""
    for folder in {path.parents[2] for path in tracker.out.glob("work/*/curve/*/metrics.csv")}:
        cell, curve = Job.open(folder).cell, _curve_so_far(folder)
        if cell.origin.run_id == tracker.run_id and len(curve) > shown.get(cell.slot, 0):
            tracker.show(cell.record("ok", curve=curve), finished=False)
            shown[cell.slot] = len(curve)
    for slot in list(shown):
        if (record := Store(tracker.out).get(slot)) and record.run_id == tracker.run_id:
            tracker.show(record, finished=True)
            del shown[slot]


def _curve_so_far(folder: Path) -> list[dict[str, Any]]:
    """Each attempt has a file of its own, and a resumed one repeats some points."""
    points = {}
    for path in sorted(folder.glob("curve/*/metrics.csv")):
        for line in csv.DictReader(path.read_text().split("\n")[:-1]):
            point = {name: float(value) for name, value in line.items() if value}
            points[point["tokens"]] = point | {"tokens": round(point["tokens"])}
    return [points[tokens] for tokens in sorted(points)]
