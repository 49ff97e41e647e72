"""`context`: how much of its context a trained model uses."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmark.api.models import Model, row_text
from benchmark.api.options import HARDWARE, Options, Positive, checked, command_line, listed
from benchmark.api.results import ContextResult
from benchmark.board import context as view
from benchmark.board.palette import Palette
from benchmark.board.text_table import Section
from benchmark.common.files import digest, file_stem
from benchmark.errors import UsageError
from benchmark.planning.context_plan import LONGEST, plan_context
from benchmark.planning.model_specs import row_name
from benchmark.planning.names import dataset_name
from benchmark.planning.plan import Grid, is_done
from benchmark.planning.staleness import stale_keys
from benchmark.records import checkpoints
from benchmark.records.store import Store
from benchmark.scheduling.runner import run_plan
from benchmark.stats.context import context_curves
from benchmark.stats.lookup import FILTERS, find_row

_FLAGS = (*HARDWARE, *FILTERS, "out", "data_dir", "max_time")


def context(models: Model | Sequence[Model], *, lengths: Sequence[int] = (), **flags: Any) -> ContextResult:
    """Scores trained rows on the same test tokens, given more and more context.

    Args:
        models: Rows' names or classes. The others are set against the first.
        lengths: In tokens. By default 16, 32 and so on to 2,048, or to the longest document.
        **flags: `out` and `devices`; and `dataset`, `split`, `tokenizer`, `budget` or `context` to choose a table.
    """
    lengths = sorted({*checked(listed(lengths), list[Positive], "lengths")})
    if not listed(models) or max(lengths, default=0) > LONGEST:
        raise UsageError(f"context takes one or more rows, and lengths of at most {LONGEST:,} tokens.")
    filters = {name: flags.get(name) for name in FILTERS}
    options = Options.of({name: flags[name] for name in flags if name not in FILTERS}, _FLAGS)
    names = [row_text(model, options.folder) for model in listed(models)]
    command = command_line("context", names, {"lengths": ",".join(map(str, lengths)) or None} | flags)
    out, limits = options.folder, options.limits()
    stored = Store(out).load()
    filters["dataset"] = dataset_name(out, filters["dataset"], {record.dataset for record in stored})
    rows = [find_row(stored, row_name(name, stored), **filters) for name in names]
    records = list({record.slot: record for row in rows for record in row if record.status == "ok"}.values())
    for first in (row[0] for row in rows):
        if first.kind not in ("count", "neural") or not any(record.name == first.name for record in records):
            what = f"a {first.kind} row" if first.status == "ok" else first.status
            raise UsageError(f"{first.name} is {what}. context takes count and neural rows that have been trained.")
    if len({(record.data and record.data.digest, record.budget, record.context) for record in records}) > 1:
        raise UsageError("These rows are not of one table. Choose one with --dataset, --budget or --context.")

    plan = plan_context(records, lengths, Grid([], [], command=command), options.data_dir)
    for record in records:
        if not all(is_done(cell, Store(out)) for cell in plan.cells if cell.base_slot == record.slot):
            checkpoints.require_weights(out, record)
    outcome = run_plan(plan, out, lambda: options.make_executor(len(plan.cells)), limits)
    ending = {"failed": any(each.status == "failed" for each in outcome.records), "finished": not outcome.unfinished}
    found = context_curves(outcome.records, stale_keys(Store(out).load_all(), plan.cells))
    if not found:
        return ContextResult(rows=[], figure=None, _shown=Section([]), **ending)
    figure: Path | None = None
    if chart := view.chart(found[0], Palette(stored)):
        chart.save(figure := out / "comparisons" / f"{file_stem('context', *names)[:80]}_{digest(command)[:8]}.png")
    shown = Section([found[0].table.title, *view.section(found[0]).blocks])
    return ContextResult(rows=view.to_json(found[0])["rows"], figure=figure, _shown=shown, **ending)
