"""Which cell goes to which device, and what becomes of workers that hang or crash.

The workers are real processes, started as ever, but their work is a stand-in that needs no GPU and no Lightning.
"""

import dataclasses
import json
import time

import psutil
import pytest

from benchmark import hardware
from benchmark.errors import UsageError
from benchmark.planning.plan import pending_cells
from benchmark.planning.tasks import Control
from benchmark.records.store import Store
from benchmark.scheduling import local
from benchmark.scheduling.local import LocalExecutor
from benchmark.scheduling.progress import Progress
from benchmark.scheduling.runner import run_plan
from benchmark.scheduling.scheduler import Limits, Scheduler

STAND_IN = """
import json, os, subprocess, sys, time, types
from pathlib import Path

def serve(folders, device, rank, world, rendezvous):
    from benchmark.pipeline.job import Job
    from benchmark.records.store import Store

    for folder in folders:
        job = Job.open(Path(folder))
        model, diary = job.cell.task.model, job.out / "diary"
        entry = {"model": model, "seed": job.cell.seed, "device": device, "pids": [os.getpid()]}
        if model == "rnn":
            entry["pids"].append(subprocess.Popen(["sleep", "1000"]).pid)
        with diary.open("a") as file:
            file.write(json.dumps(entry | {"visible": os.environ["CUDA_VISIBLE_DEVICES"]}) + "\\n")
        job.report("training", 0)
        if model == "feedforward":
            os.abort()
        while model == "rnn" or len(diary.read_text().splitlines()) < int(os.environ.get("AT_ONCE", 0)):
            time.sleep(0.05)
        if rank == 0:
            Store(job.out).save(job.cell.record("refused", cause="a stand-in"))
            job.finish("ok")

sys.modules["benchmark.scheduling.worker"] = types.SimpleNamespace(serve=serve)
"""


@pytest.fixture(autouse=True)
def stand_in(monkeypatch, tmp_path):
    *python, code = local.python_command("worker_main")
    monkeypatch.setattr(local, "python_command", lambda module: [*python, STAND_IN + code])
    monkeypatch.chdir(tmp_path)  # where a crash may dump its core


def diary(out):
    return [json.loads(line) for line in (out / "diary").read_text().splitlines()]


def schedule(plan, out, executor, limits=None):
    cells = pending_cells(plan, Store(out))
    return Scheduler(plan, out, executor, limits or Limits(), Progress(cells)).run(cells)


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_every_gpu_is_busy_at_once_with_the_longest_cells_and_counts_use_the_cpu(
    gpus, smoke_plan, tmp_path, monkeypatch
):
    monkeypatch.setenv("AT_ONCE", "3")  # no cell ends until three have begun
    plan = smoke_plan(tmp_path, "lstm", "unigram", "katz", seeds=5)
    plan.cells = [dataclasses.replace(cell, work=[3, 9, 1, 7, 5][cell.seed]) for cell in plan.cells]
    assert schedule(plan, tmp_path, LocalExecutor(hardware.choose_devices("1,2"))) == []

    entries = diary(tmp_path)
    first = {entry["visible"]: (entry["model"], entry["seed"], entry["device"]) for entry in entries[:3]}
    assert first == {"GPU-f3": ("lstm", 1, "cuda:0"), "7": ("lstm", 3, "cuda:0"), "": ("unigram", 0, "cpu")}
    assert sorted(entry["seed"] for entry in entries if entry["visible"]) == [0, 1, 2, 3, 4]
    assert len({entry["pids"][0] for entry in entries}) == 3  # a worker takes one cell after another
    assert all(gone(entry["pids"][0]) for entry in entries)


def test_ddp_cells_get_disjoint_groups_of_gpus(gpus, smoke_plan, tmp_path, monkeypatch):
    monkeypatch.setenv("AT_ONCE", "4")
    schedule(smoke_plan(tmp_path, "lstm", seeds=2), tmp_path, LocalExecutor(hardware.choose_devices("auto"), 2))
    assert sorted((entry["seed"], entry["visible"], entry["device"]) for entry in diary(tmp_path)) == [
        (0, "4,GPU-f3", "cuda:0"),
        (0, "4,GPU-f3", "cuda:1"),
        (1, "7,2", "cuda:0"),
        (1, "7,2", "cuda:1"),
    ]


def test_a_cell_cannot_have_more_devices_than_there_are():
    with pytest.raises(UsageError, match="Lower it"):
        LocalExecutor(["cuda:0"], 2)


def test_a_hung_cell_is_timed_out_with_its_children(smoke_plan, tmp_path, wait_for, monkeypatch):
    limits, stalled = Limits(stall_seconds=0.5), Scheduler._stalled
    # However slowly the worker starts, it is the hang that is timed.
    monkeypatch.setattr(
        Scheduler, "_stalled", lambda self, job: job.progress().get("stage") == "training" and stalled(self, job)
    )
    outcome = run_plan(smoke_plan(tmp_path, "rnn"), tmp_path, lambda: LocalExecutor(["cpu"]), limits)
    assert [record.status for record in outcome.failures] == ["failed"]
    assert "Timed out" in outcome.failures[0].cause and "--timeout" in outcome.failures[0].cause
    wait_for(lambda: all(map(gone, diary(tmp_path)[0]["pids"])), "the worker and its child to end")


def test_a_cell_that_keeps_crashing_fails_and_stops_no_other(smoke_plan, tmp_path):
    schedule(smoke_plan(tmp_path, "feedforward", "lstm"), tmp_path, LocalExecutor(["cpu"]))
    assert [entry["model"] for entry in diary(tmp_path)] == ["feedforward"] * 3 + ["lstm"]
    causes = {record.model: record.cause for record in Store(tmp_path).load()}
    assert "ended on signal 6" in causes["feedforward"] and causes["lstm"] == "a stand-in"


def test_the_deadline_leaves_cells_for_later_and_records_no_failure(smoke_plan, tmp_path):
    plan, executor = smoke_plan(tmp_path, "rnn", seeds=2), LocalExecutor(["cpu"])
    assert schedule(plan, tmp_path, executor, Limits(time.monotonic() + 0.5)) == plan.cells
    assert Store(tmp_path).load() == []
    assert [worker.processes for worker in executor.workers] == [[]]


def test_a_cell_whose_input_is_unfinished_is_left_for_later_too(smoke_plan, tmp_path):
    plan = smoke_plan(tmp_path, "rnn")
    [cell] = plan.cells
    plan.cells.append(dataclasses.replace(cell, task=Control.on(cell.task, "cache"), inputs=(cell,)))
    executors = [LocalExecutor(["cpu"])]  # a second stage would ask for another
    outcome = run_plan(plan, tmp_path, executors.pop, Limits(time.monotonic() + 0.5), pictures=False)
    assert (outcome.unfinished, outcome.computed) == (plan.cells, [])
