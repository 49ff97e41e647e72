"""Trains through `torch.compile`, for the few shapes of batch that recur. Any other step runs as it is."""

import collections
import contextlib
import dataclasses
import itertools
import traceback
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from benchmark.datamodules.batches import TrainingBatches
from benchmark.hardware import is_out_of_memory
from benchmark.models.base.trainable import TrainableModel
from benchmark.models.layers.state import State
from benchmark.scoring.scorer import copy_of

_MOST_SHAPES = 6  # under torch's limit of eight versions of a function
_SAMPLED_BATCHES = 200
_STEPS_THAT_PAY = 4_000  # of one shape, if compiling takes a minute and saves 15 ms a step


def shapes_to_compile(model: TrainableModel, batches: TrainingBatches, device: torch.device) -> set[torch.Size]:
    """They follow from the whole run, so a resumed one takes the same."""
    is_auto = model.settings.compile == "auto"
    is_fused = any(isinstance(module, nn.RNNBase) for module in model.modules())  # cuDNN's is one operation already
    if not model.settings.compile or (is_auto and (device.type != "cuda" or is_fused)):
        return set()
    sample = itertools.islice(dataclasses.replace(batches, first_step=0), _SAMPLED_BATCHES)
    counts = collections.Counter(batch.inputs.shape for batch in sample)
    least = _STEPS_THAT_PAY / len(batches) if is_auto else 0.5 / _MOST_SHAPES
    return {shape for shape, count in counts.most_common(_MOST_SHAPES) if count >= least * counts.total()}


@contextlib.contextmanager
def compiled_steps(model: TrainableModel, shapes: set[torch.Size], stateful: bool) -> Iterator[None]:
    torch.compiler.reset()  # a worker trains many models, whose versions would count against one limit
    plain = type(model).features
    compiled, tried = torch.compile(plain, dynamic=False), set[torch.Size]()

    def features(tokens: Tensor, state: State = None) -> tuple[Tensor, State]:
        if model.training and tokens.shape in shapes and (state is not None or not stateful):
            try:
                if tokens.shape not in tried:  # on a copy, since the backward pass is compiled when it is first run
                    with torch.random.fork_rng(devices=[tokens.device] if tokens.is_cuda else []):
                        compiled(copy_of(model), tokens, state)[0].sum().backward()
                    tried.add(tokens.shape)
                return compiled(model, tokens, state)
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                traceback.print_exc()  # into the cell's log
                model.notes.append("it cannot be compiled, and so was trained uncompiled")
                shapes.clear()
        return plain(model, tokens, state)

    vars(model)["features"] = features
    try:
        with torch._dynamo.config.patch(allow_rnn=True):
            yield
    finally:
        del vars(model)["features"]
