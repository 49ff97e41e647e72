"""A GPU that the driver lists is used only if it works."""

import pytest
import torch

from benchmark import hardware
from benchmark.errors import UsageError

GPU_TEST = hardware._GPU_TEST
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12020)"
FAILING_TORCH = f"""
import sys, types

def ones(*shape, device):
    raise RuntimeError("{OLD_DRIVER}.\\nCompile with more checks.")

sys.modules["torch"] = types.SimpleNamespace(ones=ones)
"""


@pytest.mark.parametrize("asked", ["4", "0,cpu", "tpu", "", "0,0"])
def test_devices_that_are_not_there_are_refused(gpus, asked):
    with pytest.raises(UsageError, match="GPUs 0 to 3 are visible"):
        hardware.choose_devices(asked)


def test_with_an_old_driver_the_cpu_is_used_and_the_reason_given(gpus, capsys):
    gpus(FAILING_TORCH + GPU_TEST)
    assert hardware.choose_devices("auto") == ["cpu"]
    assert f"warning: The GPU cuda:4 does not work: {OLD_DRIVER}. Using the CPU.\n" in capsys.readouterr().err
    for asked in ("cuda", "1"):
        with pytest.raises(UsageError, match=r"driver on your system is too old.*--devices auto"):
            hardware.choose_devices(asked)


def test_a_gpu_that_crashes_is_left_out_and_the_others_keep_their_numbers(gpus, capsys):
    gpus("import os; os._exit(9) if os.environ['CUDA_VISIBLE_DEVICES'] == '4' else print(1)")
    assert hardware.choose_devices("auto") == ["cuda:GPU-f3", "cuda:7", "cuda:2"]
    assert "cuda:4 does not work: a small test on it crashed with status 9. It is left out." in capsys.readouterr().err
    assert hardware.torch_device(hardware.choose_devices("2")[0]) == torch.device("cuda", 2)


def test_a_gpu_that_hangs_is_left_out(gpus, monkeypatch, capsys):
    gpus("import time; time.sleep(1000)")
    monkeypatch.setattr(hardware, "_GPU_TEST_SECONDS", 0.1)
    assert hardware.choose_devices("auto") == ["cpu"]
    assert "did not end" in capsys.readouterr().err


def test_a_build_without_cuda_on_a_machine_with_a_driver_is_named(gpus, monkeypatch, capsys):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    monkeypatch.setattr("torch.backends.cuda.is_built", lambda: False)
    monkeypatch.setattr("shutil.which", lambda name: f"/usr/bin/{name}")
    assert hardware.choose_devices("auto") == ["cpu"]
    assert "this PyTorch has no CUDA" in capsys.readouterr().err
