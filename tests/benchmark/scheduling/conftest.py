import pytest

from benchmark import hardware


@pytest.fixture
def gpus(monkeypatch):
    """Four GPUs that work and have 80 GB free. Call it with other code to stand in for their test."""

    def tested_with(code):
        monkeypatch.setattr(hardware, "_GPU_TEST", code)
        hardware.try_gpu.cache_clear()

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,GPU-f3,7,2")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 4)
    monkeypatch.setattr("torch.backends.mps.is_available", lambda: False)
    monkeypatch.setattr("torch.backends.cuda.is_built", lambda: True)
    tested_with("print(80 * 10**9)")
    yield tested_with
    hardware.try_gpu.cache_clear()
