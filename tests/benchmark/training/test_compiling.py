import sys

import numpy as np
import pytest
import torch
from torch._dynamo.backends.debugging import aot_eager_decomp_partition

from benchmark.common.source import Source
from benchmark.datamodules.batches import Stream, TrainingBatches
from benchmark.models.layers.block import MLP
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
        torch, "compile", lambda function, dynamic, options: real(function, backend=backend, dynamic=dynamic, **more)
    )


@pytest.mark.parametrize("name", [name for name in NEURAL if name != "gated-deltanet"])  # `hybrid` has its layer
def test_each_kind_of_block_and_the_loss_compile_as_one_graph_and_give_the_same_losses(name, monkeypatch):
    graphs = []
    compile_with(lambda *graph: graphs.append(graph) or aot_eager_decomp_partition(*graph), monkeypatch, fullgraph=True)
    model = model_of(name, compile=True)
    assert losses(model) == pytest.approx(losses(model_of(name)), abs=1e-5)
    assert len(graphs) == {"hybrid": 3, "feedforward": 1}.get(name, 2) and not model.notes
    assert not any({"features", "forward", "linear_loss"} & vars(module).keys() for module in model.modules())


def test_dropout_is_in_that_graph(monkeypatch):
    compile_with("eager", monkeypatch, fullgraph=True)
    losses(model := model_of("transformer", compile=True, dropout=0.1, embedding_dropout=0.1, row_length=8))
    assert not model.notes


def test_a_model_that_cannot_be_compiled_is_trained_as_it_is(monkeypatch):
    compile_with(lambda *graph: 1 / 0, monkeypatch)
    model = model_of("transformer", compile=True)
    assert losses(model) == losses(model_of("transformer"))
    assert model.notes == ["it cannot be compiled, and so was trained uncompiled"]


def test_a_model_that_computes_something_else_when_compiled_is_trained_as_it_is(monkeypatch):
    compile_with("eager", monkeypatch)
    monkeypatch.setattr(
        MLP, "forward", lambda mlp, x: mlp.down_proj(mlp.up_proj(x)) * (-1) ** torch.compiler.is_compiling()
    )
    model = model_of("transformer", compile=True)
    assert losses(model) == losses(model_of("transformer")) and model.notes


@pytest.mark.parametrize(
    ("name", "settings"), [("transformer", {"conv": 4, "attention_alibi": True}), ("gated-deltanet", {"skip": True})]
)
def test_what_layers_do_only_when_compiled_gives_the_same_losses(name, settings, monkeypatch):
    expected = losses(model_of(name, **settings))
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    assert losses(model_of(name, **settings)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "device", "steps", "shapes"),
    [
        ("mingru", "cuda", 5_000, 1),
        ("mingru", "cuda", 2_000, 0),
        ("mingru", "cpu", 5_000, 0),
        ("lstm", "cuda", 5_000, 0),
    ],
)
def test_by_default_only_a_long_run_is_compiled(name, device, steps, shapes):
    model = model_of(name)
    batches = TrainingBatches(TEXT, model.batching, 64, 64 * steps)
    assert len(shapes_to_compile(model, batches, torch.device(device), 64 * steps)) == shapes


@pytest.mark.parametrize(
    ("settings", "compiler", "shapes"),
    [({}, sys.executable, 1), ({}, "no-such-compiler", 0), ({"dropout": 0.1}, sys.executable, 0)],
)
def test_a_cpu_compiles_the_short_runs_of_a_long_budget_if_it_can(settings, compiler, shapes, monkeypatch):
    monkeypatch.setenv("CXX", compiler)
    model = model_of("transformer", **settings)
    batches = TrainingBatches(TEXT, model.batching, 64, 6_400)
    assert len(shapes_to_compile(model, batches, torch.device("cpu"), 10**9)) == shapes
