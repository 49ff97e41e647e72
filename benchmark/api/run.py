"""`run` and `leaderboard`: fill the board, and show it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from benchmark.allowances import BUDGETS
from benchmark.api.models import Model, model_texts
from benchmark.api.options import RUNNING, Options, Positive, checked, command_line, listed
from benchmark.api.results import Leaderboard
from benchmark.board.text_table import Section, TextTable
from benchmark.board.writer import Board
from benchmark.common.files import read_state
from benchmark.common.formatting import INFINITE, NONE, counted
from benchmark.datamodules.corpora import WITHOUT_STANDARD_SPLIT
from benchmark.errors import UsageError
from benchmark.planning.model_specs import choose_specs
from benchmark.planning.plan import Grid, make_plan, pending_cells
from benchmark.records.store import Store
from benchmark.scheduling.live_curves import following
from benchmark.scheduling.refresh import refresh_board
from benchmark.scheduling.runner import Outcome, run_plan
from benchmark.tracking.sync import publish


def run(
    models: Model | Sequence[Model] = (),
    datasets: str | Path | Sequence[str | Path] = (),
    *,
    all: bool = False,
    config: str | Path | Sequence[str | Path] = (),
    mix: str | Sequence[str] = (),
    seeds: int = 1,
    tune: int | Literal["search"] = 0,
    window: int | None = None,
    require_all: bool = False,
    **flags: Any,
) -> Leaderboard:
    """Trains and scores what `out` lacks, and writes the board.

    Args:
        models: Names as `--model` takes them, classes, or functions that build a module.
        datasets: Names or paths.
        **flags: The other flags of `pplboard run`, such as `budget`, `out`, `wandb`, or `set={"lstm.layers": [1, 2]}`.

    Raises UsageError for bad input. A cell that fails is a row with its `status` and `cause`.
    """
    options = Options.of(flags, RUNNING)
    limits, store = options.limits(), Store(options.folder)
    asked = {"models": models, "datasets": datasets, "all": all, "config": config, "mix": mix, "seeds": seeds}
    grid = make_grid(options, flags, **asked, tune=tune, window=window)
    plan = make_plan(grid, store)

    def cells_at_once() -> int:
        """At the larger budgets, memory may hold only one."""
        neural = [cell for cell in pending_cells(plan, store) if cell.spec.kind == "neural"]
        return len(neural) if options.budget in ("smoke", "quick") else 1

    with options.tracker(grid.run_id) as tracker:
        with following(tracker):
            outcome = run_plan(
                plan, store.out, lambda: options.make_executor(cells_at_once()), limits, options.published_baselines
            )
        _report(outcome, store, with_tables=bool(options.command_line))
        if message := tracker.publish():
            print(message)
    failed = bool(outcome.failures or (plan.blocked and (require_all or not plan.cells)))
    return _result(outcome.board, failed=failed, finished=not outcome.unfinished)


def leaderboard(out: str | Path = "runs", *, wandb: str = "off", **flags: Any) -> Leaderboard:
    """Writes the board again from the results under `out`, and returns it."""
    options = Options.of(flags | {"out": out, "wandb": wandb}, ("out", "wandb"))
    if not any((options.folder / "results").glob("*.json")):
        raise UsageError(f"{options.folder} holds no results. Use `run` first, or give its --out.")
    board = refresh_board(options.folder)
    if options.command_line:
        print(f"{board.summary}\nThe board: {board.markdown_path}", flush=True)
    if message := publish(options.folder, options.wandb):
        print(message)
    return _result(board)


def make_grid(options: Options, flags: dict[str, Any], **asked: Any) -> Grid:
    """`asked` has the keywords of `run` that say what to run."""
    models = model_texts(listed(asked["models"]), options.folder)
    datasets, configs, mixtures = (
        [os.fspath(each) for each in listed(asked[key])] for key in ("datasets", "config", "mix")
    )
    seeds, window = checked(asked["seeds"], Positive, "seeds"), checked(asked["window"], Positive | None, "window")
    tune = asked["tune"] and checked(asked["tune"], Positive | Literal["search"], "tune")
    if not asked["all"] and not ((models or configs or mixtures) and datasets):
        raise UsageError("Say what to run: --all, or both --model and --dataset. `list` shows the names.")
    typed = asked | {"models": models, "seeds": seeds if seeds > 1 else None, "tune": tune or None}
    command = command_line("run", [], typed | flags)
    if not datasets:
        datasets = list(BUDGETS[options.budget].datasets)
        for name in [name for name in datasets if name in WITHOUT_STANDARD_SPLIT and options.split == "standard"]:
            datasets.remove(name)
            print(f"{name} has no standard split, and is left out.")
    specs = choose_specs(asked["all"], models, configs, options.set, tune, options.folder, window)
    requests = options.requests(list(dict.fromkeys(datasets)))
    return Grid(specs, requests, options.budget, options.context, seeds, mixtures, asked["all"], command)


def _report(outcome: Outcome, store: Store, with_tables: bool) -> None:
    print(f"\n{outcome.board.summary}" if with_tables else "")
    if any(not record.baseline for record in outcome.records):
        from benchmark.board.comparison import run_verdicts  # SciPy is slow to import

        for line in run_verdicts(outcome.records, store.load()):
            print(line)
    if outcome.unfinished:
        print(f"Time is up, with {counted(len(outcome.unfinished), 'cells')} left. The same command goes on from here.")
    print(f"The board: {outcome.board.markdown_path}", flush=True)


def _result(board: Board, **fields: bool) -> Leaderboard:
    index, blocks = read_state(board.json_path), list[str | TextTable]()
    for table in index["tables"]:
        if lines := [_line(row) for row in index["rows"] if row["table"] == table["id"]]:
            header = ["Rank", "Model", "Valid perplexity", "Test perplexity", "Seeds", "Cause"]
            blocks += [table["title"], TextTable(header, "rlrrrl", lines).without_empty_columns()]
    return Leaderboard(rows=index["rows"], path=board.markdown_path, _shown=Section(blocks), **fields)


def _line(row: dict[str, Any]) -> list[str]:
    missing = INFINITE if row["zero_tokens"] else NONE
    scores = [f"{value:,.2f}" if (value := row[f"{side}_perplexity"]) else missing for side in ("valid", "test")]
    rank = row["rank"] or ("stale" if row["stale"] else row["status"])
    return [str(rank), row["name"], *scores, str(len(row["seeds"])), row["cause"] or NONE]
