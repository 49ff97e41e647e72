"""Training that is stopped and resumed, or split into micro-batches, ends where an unbroken run does."""

import numpy as np
import pytest
import torch

from benchmark.datamodules.batches import Stream
from benchmark.models.feedforward import FeedForward
from benchmark.models.recurrent import LSTM
from benchmark.models.transformer import Transformer
from benchmark.training.config import TrainConfig
from benchmark.training.trainer import train

pytestmark = pytest.mark.filterwarnings("ignore:::pytorch_lightning")

TOKENS = 1900  # about 20 steps, and more than one epoch
EXACT = {"dropout": 0.0, "precision": "fp32", "optimizer": "sgd", "lr": 0.5, "clip": 1.0, "negatives": 8}


class Stopped(Exception):
    pass


def stream(length, documents):
    tokens = np.random.default_rng(length).zipf(1.5, length).clip(max=40) - 1
    return Stream(tokens, np.linspace(0, length, documents + 1).astype(int))


def fit(model_class, settings, folder=None, stop_at=None, micro_batches=1):
    """Returns the weights, the history, and each step's inputs and learning rate."""
    torch.manual_seed(0)
    model = model_class(40, **{"width": 32, "window": 16, "batch_tokens": 112, **settings})
    model.start_from(np.arange(40, 0, -1), [])
    steps, training_step = [], model.training_step

    def watched(batch, index=0):
        if batch.step == stop_at:
            raise Stopped
        rate = model.trainer.optimizers[0].param_groups[0]["lr"]
        steps.append((batch.step, batch.inputs.tolist(), rate))
        return training_step(batch, index)

    model.training_step = watched
    config = TrainConfig(
        stream(1200, 5), stream(200, 3), TOKENS, 4, micro_batches=micro_batches, folder=folder, snapshot_seconds=0
    )
    history = train(model, config)
    return model.state_dict(), history, steps


def curve(history):
    return [(point["tokens"], point["train_loss"], point["valid_loss"]) for point in history.curve]


@pytest.mark.parametrize(
    ("model_class", "settings", "micro_batches"),
    [
        (LSTM, {"dropout": 0.2}, 1),
        (LSTM, {"dropout": 0.2, "layers": 2, "weight_dropout": 0.2, "precision": "fp32"}, 2),
        (LSTM, {"optimizer": "sgd", "lr": 2.0, "schedule": "plateau", "average_from": 0.2}, 1),
        (Transformer, {"dropout": 0.2}, 1),
        (Transformer, {"dropout": 0.2, "optimizer": "adamw", "precision": "fp32"}, 1),
        (FeedForward, {"window": 4, "negatives": 8}, 1),
    ],
)
def test_a_resumed_run_is_bit_identical(model_class, settings, micro_batches, tmp_path):
    weights, history, steps = fit(model_class, settings, micro_batches=micro_batches)
    for stop in (7, 14):
        with pytest.raises(Stopped):
            fit(model_class, settings, tmp_path, stop_at=stop, micro_batches=micro_batches)
    resumed_weights, resumed_history, resumed_steps = fit(model_class, settings, tmp_path, micro_batches=micro_batches)

    assert resumed_steps == steps[14 * micro_batches :] != []
    assert resumed_history.tokens == TOKENS
    assert curve(resumed_history) == curve(history)
    torch.testing.assert_close(resumed_weights, weights, rtol=0, atol=0)


def test_a_finished_run_trains_no_further(tmp_path):
    weights, _, _ = fit(LSTM, {}, tmp_path)
    again, history, steps = fit(LSTM, {}, tmp_path)
    assert (steps, history.tokens) == ([], TOKENS)
    torch.testing.assert_close(again, weights, rtol=0, atol=0)


@pytest.mark.parametrize(("damaged", "first_step"), [(["latest"], 6), (["latest", "previous"], 0)])
def test_a_half_written_snapshot_falls_back_to_the_one_before(damaged, first_step, tmp_path, capsys):
    weights, _, _ = fit(LSTM, {})
    with pytest.raises(Stopped):
        fit(LSTM, {}, tmp_path, stop_at=7)
    for name in damaged:
        path = tmp_path / f"{name}.snapshot"
        path.write_bytes(path.read_bytes()[:5000])
    resumed, _, steps = fit(LSTM, {}, tmp_path)

    assert steps[0][0] == first_step
    assert "latest.snapshot is damaged" in capsys.readouterr().err
    assert sorted(path.stem for path in tmp_path.glob("*.damaged")) == damaged
    torch.testing.assert_close(resumed, weights, rtol=0, atol=0)


@pytest.mark.parametrize("model_class", [LSTM, Transformer])
@pytest.mark.parametrize(("before", "after"), [(1, 2), (2, 8), (4, 1)])
def test_micro_batches_keep_the_effective_batch_even_when_changed_midway(model_class, before, after, tmp_path):
    weights, history, _ = fit(model_class, EXACT)
    with pytest.raises(Stopped):
        fit(model_class, EXACT, tmp_path, stop_at=7, micro_batches=before)
    split_weights, split_history, _ = fit(model_class, EXACT, tmp_path, micro_batches=after)

    assert (split_history.step, split_history.tokens) == (history.step, TOKENS)
    assert split_history.best_loss == pytest.approx(history.best_loss, abs=1e-5)
    torch.testing.assert_close(split_weights, weights, rtol=0, atol=1e-5)
