import io
from dataclasses import replace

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

    line = f"70%, 01:00 left | {cells[0].label}: training 70%"
    if terminal:
        assert f"{line}\r" in stderr.getvalue() and "55%" in stderr.getvalue() and "\n" not in stderr.getvalue()
    else:
        assert stderr.getvalue() == f"{line}\n"


def test_a_cell_that_waits_for_a_trial_keeps_its_progress(smoke_plan, tmp_path):
    cells = smoke_plan(tmp_path, "lstm").cells
    progress, job = Progress(cells), Job(tmp_path, cells[0])
    job.create()
    with progress.bar() as bar:
        for stage, share in (("trial 7", 0.6), ("waiting for a trial", 0)):
            job.report(stage, share)
            progress.show(bar, [job])
        assert bar.desc.endswith("waiting for a trial 60%") and bar.n == pytest.approx(0.6 * bar.total)


def test_a_plan_tells_context_lengths_and_rungs_from_seeds(smoke_plan, tmp_path):
    plan = smoke_plan(tmp_path, "lstm")
    [cell] = plan.cells
    cells = [replace(cell, task=LimitContext.on(cell.task, length)) for length in (16, 32)]
    described = describe_plan(plan, [*cells, replace(cell, budget=cell.budget.at_rung(2))], with_sizes=False)
    assert described.endswith("context lengths of lstm x2, lstm at rung 2")
