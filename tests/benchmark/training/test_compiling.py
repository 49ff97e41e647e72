import numpy as np
import pytest
import torch
from torch._dynamo.backends.debugging import aot_eager_decomp_partition

from benchmark.common.source import Source
from benchmark.datamodules.batches import Stream, TrainingBatches
from benchmark.registry.builtin import built_ins
from benchmark.registry.loading import load_class
from benchmark.training.build import seeded_model
from benchmark.training.compiling import shapes_to_compile
from benchmark.training.config import TrainConfig
from benchmark.training.trainer import train

NEURAL = [name for name, model in built_ins().items() if model.kind == "neural"]
TEXT = Stream(np.random.default_rng(0).integers(1, 40, 4_000), np.array([0, 4_000]))


def model_of(name, **settings):
    small = {"width": 16, "window": 8, "batch_tokens": 64, "precision": "fp32", "dropout": 0.0}
    return seeded_model(load_class(Source.parse(name)), small | settings, np.ones(40), [], 0)


def losses(model):
    return [point["train_loss"] for point in train(model, TrainConfig(TEXT, TEXT.head(16), 512, 1)).curve]


def compile_with(backend, monkeypatch, **more):
    real = torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda function, **options: real(function, backend=backend, **options, **more)
    )


@pytest.mark.parametrize("name", [name for name in NEURAL if name != "gated-deltanet"])  # `hybrid` has its layer
def test_each_baseline_compiles_as_one_graph_and_gives_the_same_losses(name, monkeypatch):
    graphs = []
    compile_with(lambda *graph: graphs.append(graph) or aot_eager_decomp_partition(*graph), monkeypatch, fullgraph=True)
    model = model_of(name, compile=True)
    assert losses(model) == pytest.approx(losses(model_of(name)), abs=1e-5)
    assert len(graphs) == 1 and not model.notes and "features" not in vars(model)


def test_dropout_is_in_that_graph(monkeypatch):
    compile_with("eager", monkeypatch, fullgraph=True)
    losses(model := model_of("transformer", compile=True, dropout=0.1, embedding_dropout=0.1, row_length=8))
    assert not model.notes


def test_a_model_that_cannot_be_compiled_is_trained_as_it_is(monkeypatch):
    compile_with(lambda *graph: 1 / 0, monkeypatch)
    model = model_of("transformer", compile=True)
    assert losses(model) == losses(model_of("transformer"))
    assert model.notes == ["it cannot be compiled, and so was trained uncompiled"]


@pytest.mark.parametrize(
    ("name", "device", "steps", "shapes"),
    [
        ("mingru", "cuda", 5_000, 1),
        ("mingru", "cuda", 2_000, 0),
        ("mingru", "cpu", 5_000, 0),
        ("lstm", "cuda", 5_000, 0),
    ],
)
def test_by_default_only_a_long_run_on_cuda_is_compiled(name, device, steps, shapes):
    model = model_of(name)
    batches = TrainingBatches(TEXT, model.batching, 64, 64 * steps)
    assert len(shapes_to_compile(model, batches, torch.device(device))) == shapes
