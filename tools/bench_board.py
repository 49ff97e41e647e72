"""What ten times the published records cost `leaderboard`, in CPU time: python -m tools.bench_board

It reads the records twice, as a command does, and writes the board with nothing stale.
"""

import argparse
import math
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from benchmark.board.writer import write_board
from benchmark.records.record import Record, Score
from benchmark.records.store import Store, shipped_records

STEP = 0.003  # nats a token between one copy of a row and the next, so that many pairs are close


def in_another_table(record: Record, copy: int) -> Record:
    return replace(record, dataset=f"{record.dataset}-{copy}")


def in_the_same_table(record: Record, copy: int) -> Record:
    variant = ",".join(filter(None, [record.variant, f"copy={copy}"]))
    valid, test = (score and _worse(score, copy * STEP) for score in (record.valid, record.test))
    return replace(record, variant=variant, overrides=record.overrides | {"copy": copy}, valid=valid, test=test)


def _worse(score: Score, nats: float) -> Score:
    units = [loss + nats * tokens for loss, tokens in zip(score.unit_nats, score.unit_tokens, strict=True)]
    return replace(score, unit_nats=units, nats=math.fsum(units))


def seconds(records: list[Record], pictures: bool) -> float:
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder))
        for record in records:
            store.save(record)
        start = time.process_time()
        store.load_all()
        write_board(store.out, store.load_all(), pictures=pictures)
        return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=int, default=10)
    parser.add_argument("--pictures", action="store_true", help="draw the figures too, which takes many minutes")
    args = parser.parse_args()
    published = shipped_records()
    seconds(published[:5], args.pictures)  # so that imports are not timed
    base = seconds(published, args.pictures)
    print(f"published: {len(published):,} records, {base:.1f} s")
    ways: dict[str, Callable[[Record, int], Record]] = {"more tables": in_another_table, "more rows": in_the_same_table}
    for name, copied in ways.items():
        copies = [replace(copied(each, n), key=f"{n}{each.key}") for n in range(1, args.times) for each in published]
        taken = seconds(published + copies, args.pictures)
        print(f"{name}: {len(published + copies):,} records, {taken:.1f} s, {taken / base:.1f} times the time")


if __name__ == "__main__":
    main()
