"""Several ranks, as real processes over gloo, train and score as one process does."""

import math
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch


@pytest.fixture(scope="module")
def worlds(tmp_path_factory):
    """For each number of ranks, what each of them ended with."""
    folder, script = tmp_path_factory.mktemp("ranks"), Path(__file__).with_name("ranks.py")
    env = os.environ | {
        "PYTHONPATH": f"{script.parents[3]}{os.pathsep}{os.environ['PYTHONPATH']}",
        "CUDA_VISIBLE_DEVICES": "",
    }
    subprocess.run([sys.executable, "-P", script, folder], env=env, check=True, timeout=600)
    return {world: [torch.load(folder / f"{world}-{rank}.pt") for rank in range(world)] for world in (1, 2, 4)}


def check_each_token_is_scored_once(worlds):
    for ranks in worlds.values():  # of four ranks, one gets no document
        for rank in ranks:
            assert len(rank["priced"]) == 3
            assert math.exp(sum(rank["priced"]) / 3) == pytest.approx(5.0397, abs=1e-4)


def check_same_as_alone(worlds, world, name, alone_name, tolerance):
    alone, runs = worlds[1][0][alone_name], [rank[name] for rank in worlds[world]]
    for step in runs[0]["positions"]:
        assert sorted(place for run in runs for place in run["positions"][step]) == sorted(alone["positions"][step])
    assert max(runs[0]["positions"]) == max(alone["positions"])
    for run in runs:
        torch.testing.assert_close(run["weights"], runs[0]["weights"], rtol=0, atol=0)
        torch.testing.assert_close(run["weights"], alone["weights"], rtol=0, atol=tolerance)
        assert run["train_losses"] == pytest.approx(alone["train_losses"], abs=tolerance)
        assert run["nats"] == pytest.approx(alone["nats"], abs=10 * tolerance)


# One test, so that the ranks are started once however the tests are shared among processes.
def test_ranks_train_and_score_as_one_process_does(worlds):
    check_each_token_is_scored_once(worlds)
    assert {rank["diverged"] for rank in worlds[2]} == {"The training loss is not finite at step 1."}
    for world in (2, 4):
        check_same_as_alone(worlds, world, "lstm", "lstm", 1e-5)
        check_same_as_alone(worlds, world, "transformer", "transformer", 1e-5)
        check_same_as_alone(worlds, world, "muon", "muon", 2e-3)  # it rounds its update to bfloat16 where it can
    check_same_as_alone(worlds, 2, "in parts", "lstm", 1e-5)
    check_same_as_alone(worlds, 4, "regrouped", "lstm", 1e-5)  # begun on two ranks

    first, second = worlds[2]
    assert first["buffers"]["weights"]["seen"] == second["buffers"]["weights"]["seen"] != 0
    assert min(first["resumed"]["positions"]) == 4
    assert first["resumed"]["train_losses"] == first["unbroken"]["train_losses"]
    assert first["resumed"]["nats"] == first["unbroken"]["nats"]
