"""Gives two models of one seed the same random numbers in every part that they have in common."""

import collections
import contextlib
import functools
import itertools
import zlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmark.common.files import digest
from benchmark.datamodules.batches import Stream, TrainingBatches
from benchmark.models.base.trainable import TrainableModel
from benchmark.models.layers.block import Block

_HASHED_STEPS = 4
ModuleT = TypeVar("ModuleT", bound=nn.Module)


def seed_for(*key: object) -> int:
    return zlib.crc32(repr(key).encode())


def batches_digest(model: TrainableModel, text: Stream, tokens: int, seed: int) -> str:
    """Of the first steps of a run, which another window, batch size or shuffle would change."""
    batches = TrainingBatches(text, model.batching, model.settings.batch_tokens, tokens, seed)
    return digest([batch.positions.tolist() for batch in itertools.islice(batches, _HASHED_STEPS)])[:16]


def with_paired_weights(build: Callable[[], ModuleT], seed: int) -> ModuleT:
    """Each weight is drawn as its module draws it, from a seed that its name gives.

    Names are known only once a model is whole, so it is built twice: first to see which draws reach which weight.
    """
    with _Draws({}) as first:
        model = build()
    seeds, later = dict[int, int](), collections.Counter[str]()
    for name, param in model.named_parameters():
        name = name.replace(".layer.", ".")  # a user's part is wrapped
        for draw in sorted(first.sources(param) - seeds.keys(), reverse=True):  # the last is the one that counts
            seeds[draw] = seed_for(seed, name, later[name])
            later[name] += 1
    with _Draws(seeds):
        weights = build().state_dict()
    model.load_state_dict(weights)  # what it keeps outside those is then as a restored checkpoint has it
    return model


@contextlib.contextmanager
def paired_dropout(model: nn.Module, step_seed: Callable[[], int]) -> Iterator[None]:
    """Seeds the generator anew after each part of a block, so that what one part draws moves no later mask."""

    def reseed(name: str, part: nn.Module, inputs: tuple[Tensor, ...], output: object) -> None:
        if part.training and (device := inputs[0].device).type == "cpu":
            torch.default_generator.manual_seed(seed_for(step_seed(), name))
        elif part.training:
            torch.get_device_module(device).manual_seed(seed_for(step_seed(), name))

    blocks = [(name, module) for name, module in model.named_modules() if isinstance(module, Block)]
    parts = [(f"{name}.{slot}", getattr(block, slot)) for name, block in blocks for slot in ("mixer", "mlp")]
    with contextlib.ExitStack() as hooks:
        for name, part in parts:
            hooks.enter_context(part.register_forward_hook(functools.partial(reseed, name)))
        yield


class _Draws(TorchDispatchMode):
    """Numbers the random operations, seeds those that it has a seed for, and follows where their values go."""

    def __init__(self, seeds: dict[int, int]) -> None:
        super().__init__()
        self.seeds, self.count = seeds, 0
        self._sources: dict[StorageWeakRef, set[int]] = collections.defaultdict(set)

    def sources(self, value: Any) -> set[int]:
        is_dense = isinstance(value, Tensor) and not nn.parameter.is_lazy(value) and value.layout == torch.strided
        return self._sources[StorageWeakRef(value.untyped_storage())] if is_dense else set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        draws = set[int]().union(*map(self.sources, tree_leaves((args, kwargs))))
        if torch.Tag.nondeterministic_seeded in func.tags:
            if self.count in self.seeds:
                torch.default_generator.manual_seed(self.seeds[self.count])
            draws, self.count = draws | {self.count}, self.count + 1
        result = func(*args, **(kwargs or {}))
        for each in tree_leaves(result):
            self.sources(each).update(draws)
        return result
