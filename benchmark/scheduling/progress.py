"""What a run prints: its plan, its progress and each result."""

import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Collection, Sequence

from benchmark.board.record import Record
from benchmark.board.store import Store
from benchmark.common.formatting import duration
from benchmark.pipeline.job import Job
from benchmark.planning.cell import Cell
from benchmark.planning.plan import Plan
from benchmark.registry.plugins import model_file

_SECONDS_BETWEEN_LOG_LINES = 30


def describe_plan(plan: Plan, pending: Collection[Cell]) -> str:
    lines = [f"Plan: {len(pending)} to run, {len(plan.cells) - len(pending)} already done."]
    for folder, data in plan.data.items():
        names: dict[str, int] = defaultdict(int)
        for cell in pending:
            if cell.data_folder == folder:
                names[cell.spec.name] += 1
        todo = ", ".join(name if count == 1 else f"{name} x{count}" for name, count in names.items()) or "done"
        lines.append(
            f"  {data.name} ({data.split}, {data.tokenizer_name}, {len(data.train.tokens):,} train tokens): {todo}"
        )
        if data.fallback_reason:
            lines.append(f"    Not the strict split: {data.fallback_reason}")
    blocked = {record.dataset: record for record in plan.blocked}
    return "\n".join(lines + [f"  {name} ({record.status}): {record.cause}" for name, record in blocked.items()])


def describe_replacements(plan: Plan, pending: Collection[Cell], store: Store) -> list[str]:
    """Results that go because their name now means another corpus or another file, which may be a surprise."""
    lines = []
    for cell in pending:
        if (old := store.get(cell.slot)) and old.status == "ok" and old.data:
            if old.data.text_digest != plan.data_of(cell).text_digest:
                lines.append(f"The stored results on {cell.dataset} are of other text, or another split of it.")
            if (file := model_file(old.source)) and file != model_file(cell.spec.source):
                lines.append(f"The stored results of {old.model} are of another file, {file}.")
    advice = "They go to results/superseded/, and their weights are replaced. To keep them, use another --out or name."
    return [*dict.fromkeys(lines), advice] if lines else []


class Progress:
    """One line that is redrawn on a terminal; in a log, a line now and then."""

    def __init__(self, cells: Sequence[Cell]) -> None:
        self.count, self.finished = len(cells), 0
        self.work_left = sum(cell.work for cell in cells)
        self.live = sys.stderr.isatty()
        self.last_shown = time.monotonic()
        self.first_sample: tuple[float, float] | None = None

    def say(self, text: str) -> None:
        self.clear()
        print(text, flush=True)

    def clear(self) -> None:
        if self.live:
            print("\r\033[K", end="", file=sys.stderr, flush=True)

    def finish(self, cell: Cell, record: Record | None) -> None:
        self.finished += 1
        self.work_left -= cell.work
        if record and record.valid and record.test:
            result = f"valid {record.valid.perplexity:.2f}, test {record.test.perplexity:.2f}"
        else:
            result = f"{record.status}. {record.cause}" if record else "failed, and its row could not be written"
        self.say(f"[{self.finished}/{self.count}] {cell.label}: {result}")

    def show(self, running: Collection[Job]) -> None:
        now, states = time.monotonic(), [(job, job.progress()) for job in running]
        left = self.work_left - sum(job.cell.work * state.get("share", 0) for job, state in states)
        if self.first_sample is None and any(0 < state.get("share", 0) < 1 for _, state in states):
            self.first_sample = now, left
        if not states or now - self.last_shown < (0.5 if self.live else _SECONDS_BETWEEN_LOG_LINES):
            return
        self.last_shown, line = now, f"[{self.finished}/{self.count}] "
        if self.first_sample and (done := self.first_sample[1] - left) > 0:
            line += f"about {duration((now - self.first_sample[0]) * left / done)} left | "
        line += " | ".join(
            f"{job.cell.label}: {state.get('stage', 'queued')} {state.get('share', 0):.0%}" for job, state in states
        )
        if self.live:
            print(f"\r\033[K{line[: shutil.get_terminal_size().columns - 1]}", end="", file=sys.stderr, flush=True)
        else:
            print(line, file=sys.stderr, flush=True)
