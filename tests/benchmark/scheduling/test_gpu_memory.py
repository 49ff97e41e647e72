"""Which cells share a GPU, and how a cell gets out of micro-batches. The workers here only wait."""

import dataclasses
import os
import time

import pytest

from benchmark.budgets import BUDGETS
from benchmark.pipeline.job import Job
from benchmark.scheduling import local
from benchmark.scheduling.local import LocalExecutor


@pytest.fixture
def executor(gpus, monkeypatch, request):
    monkeypatch.setattr(local, "python_command", lambda module: ["sh", "-c", "exec sleep 1000"])
    monkeypatch.setenv("OMP_NUM_THREADS", "16")

    def make(*devices, cells_per_gpu=None):
        made = LocalExecutor(list(devices), 1, cells_per_gpu)
        request.addfinalizer(made.close)
        return made

    return make


@pytest.fixture
def jobs(smoke_plan, tmp_path):
    return [Job(tmp_path, cell) for cell in smoke_plan(tmp_path, "lstm", seeds=6).cells]


def placed(executor):
    return {worker.job.cell.seed: worker.devices[0] for worker in executor.workers if worker.job}


def end(executor, job, status="ok"):
    job.finish(status)
    assert executor.ended() == [(job, None)]


def make_large(job):
    job.cell = dataclasses.replace(
        job.cell, budget=BUDGETS["full"], place=job.cell.place._replace(dataset="wikitext-103")
    )


@pytest.mark.parametrize(
    ("gigabytes", "cores", "asked", "at_once"),
    [(80, 16, None, 4), (15, 16, None, 2), (4, 16, None, 1), (80, 4, None, 3), (80, 16, 1, 1), (4, 1, 5, 5)],
)
def test_small_cells_share_a_gpu_as_far_as_they_fit(
    gigabytes, cores, asked, at_once, executor, jobs, gpus, monkeypatch
):
    gpus(f"print({gigabytes} * 10**9)")
    monkeypatch.setenv("OMP_NUM_THREADS", str(cores))
    one_gpu = executor("cuda:0", cells_per_gpu=asked)
    started = [job for job in jobs if one_gpu.start(job)]
    assert [job.shared_marker.exists() for job in started] == [at_once > 1] * at_once


def test_an_idle_gpu_comes_first_and_only_cells_that_met_are_marked(executor, jobs):
    two_gpus = executor("cuda:0", "cuda:1")
    assert all(map(two_gpus.start, jobs[:3]))
    assert placed(two_gpus) == {0: "cuda:0", 1: "cuda:1", 2: "cuda:0"}
    assert [job.shared_marker.exists() for job in jobs[:3]] == [True, False, True]


def test_cpu_workers_are_not_marked_and_take_large_cells_side_by_side(executor, jobs):
    cpus = executor("cpu", "cpu")
    make_large(jobs[0])
    assert [cpus.start(job) for job in jobs[:3]] == [True, True, False]
    assert not any(job.shared_marker.exists() for job in jobs)


def test_a_large_cell_has_its_gpu_to_itself(executor, jobs):
    one_gpu, (first, second, large, later, *_) = executor("cuda:0"), jobs
    make_large(large)
    assert [one_gpu.start(job) for job in (first, second, large)] == [True, True, False]
    end(one_gpu, first)
    end(one_gpu, second)
    assert [one_gpu.start(job) for job in (large, later)] == [True, False]
    assert sum(len(worker.processes) for worker in one_gpu.workers) == 1  # an idle worker would hold memory
    assert not large.shared_marker.exists()


def test_a_cell_that_did_not_fit_runs_alone_and_fewer_share_after_it(executor, jobs):
    one_gpu, (first, second, *others) = executor("cuda:0"), jobs
    assert one_gpu.start(first) and one_gpu.start(second)
    end(one_gpu, second, "retry")
    assert not one_gpu.start(second)
    end(one_gpu, first)
    assert one_gpu.start(second) and not one_gpu.start(others[0])
    assert Job.open(second.folder).exclusive and not second.shared_marker.exists()  # it begins again from nothing
    end(one_gpu, second)
    assert sum(map(one_gpu.start, others)) == 3


def save_snapshot(job, seconds_from_now):
    (path := job.folder / "latest.snapshot").touch()
    os.utime(path, (time.time() + seconds_from_now,) * 2)
    Job.open(job.folder).report("training", 0.5)


def test_whole_batches_are_tried_again_at_ever_longer_intervals(executor, jobs):
    one_gpu, job = executor("cuda:0"), jobs[0]
    one_gpu.start(job)
    for seconds, restarts in ((30, False), (90, True), (90, False), (150, True)):
        (before,) = one_gpu.workers[0].processes
        job.set_micro_batches(16, ran_out=True)
        save_snapshot(job, seconds)
        assert one_gpu.ended() == []
        assert (job.micro_batches, one_gpu.workers[0].processes != [before]) == (1 if restarts else 16, restarts)
    assert job.memory().most_micro_batches == 16  # for the note on its row


@pytest.mark.parametrize("trained", [False, True])
def test_the_next_run_starts_with_whole_batches(trained, jobs):
    job = jobs[0]
    job.create()
    job.set_micro_batches(16, ran_out=True)
    job.create()
    assert job.micro_batches == 16
    if trained:
        save_snapshot(job, 0)
    Job(job.out, job.cell).create()
    assert (job.micro_batches, job.memory().most_micro_batches) == (1, 16 if trained else 1)
