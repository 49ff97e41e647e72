import io
import json
import math
from dataclasses import replace

import msgspec
import pytest

from benchmark.pipeline.job import Job
from benchmark.planning.tasks import LimitContext
from benchmark.scheduling.progress import Progress, describe_plan


@pytest.mark.parametrize("terminal", [False, True])
def test_a_log_gets_a_plain_line_now_and_then_and_a_terminal_a_bar(terminal, smoke_plan, tmp_path, monkeypatch):
    cells, clock, stderr = smoke_plan(tmp_path, "lstm").cells, [0.0], io.StringIO()
    stderr.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", stderr)
    monkeypatch.setattr("tqdm.std.time", lambda: clock[0])
    progress, job = Progress(cells), Job(tmp_path, cells[0])
    job.create()
    with progress.bar() as bar:
        for clock[0], share in ((10, 0.5), (20, 0.55), (50, 0.7)):  # resumed halfway, after 10 s of start-up
            Job(tmp_path, cells[0]).report("training", share)
            progress.show(bar, [job])

    line = f"70%, 01:00 left for this cell | {cells[0].label}: training 70%"
    if terminal:
        assert f"{line}\r" in stderr.getvalue() and "55%" in stderr.getvalue() and "\n" not in stderr.getvalue()
    else:
        assert stderr.getvalue() == f"{line}\n"


def test_seeds_share_one_search_whose_finished_trials_are_named(smoke_plan, tmp_path, capsys):
    cells = [
        replace(cell, task=msgspec.structs.replace(cell.task, tuning=3))
        for cell in smoke_plan(tmp_path, "lstm", seeds=2).cells
    ]
    progress, job, one_run = Progress(cells), Job(tmp_path, cells[0]), cells[0].work
    job.create()
    job.trials_folder.mkdir()
    with progress.bar() as bar:
        job.report("trial 1", 0.6)
        progress.show(bar, [job])
        assert (bar.n, bar.total) == pytest.approx((0.6 * one_run, 5 * one_run))

        trial = {"settings": {"lr": 0.01}, "valid_loss": math.log(50)}
        (job.trials_folder / "first.json").write_text(json.dumps(trial))
        job.report("waiting for a trial", 0)
        progress.show(bar, [job])
        assert (bar.n, bar.total) == pytest.approx((one_run, 5 * one_run))
        assert "left for these 2 cells" in str(bar)
    assert capsys.readouterr().out == "  Trial 1 of lstm (lr=0.01): valid 50.00\n"


def test_a_plan_tells_context_lengths_and_rungs_from_seeds(smoke_plan, tmp_path):
    plan = smoke_plan(tmp_path, "lstm")
    [cell] = plan.cells
    cells = [replace(cell, task=LimitContext.on(cell.task, length)) for length in (16, 32)]
    described = describe_plan(plan, [*cells, replace(cell, budget=cell.budget.at_rung(2))], with_sizes=False)
    assert described.endswith("context lengths of lstm x2, lstm at rung 2")
