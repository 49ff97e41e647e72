import io

import pytest

from benchmark.pipeline.job import Job
from benchmark.scheduling.progress import Progress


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
