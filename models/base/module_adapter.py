"""Adapts a plain `torch.nn.Module`, which maps tokens to logits, to the harness."""

import copy
import inspect
from dataclasses import dataclass, field, make_dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmark.common.context_window import ContextWindow
from benchmark.errors import ModelError
from benchmark.models.base.language_model import END, State
from benchmark.models.base.trainable import TrainableModel


class ModuleAdapter(TrainableModel):
    module_class: type[nn.Module]
    module_keywords: tuple[str, ...]
    pads = False  # the module fails on some shorter rows, so each is padded to the window

    @dataclass(frozen=True)
    class Settings(TrainableModel.Settings):
        window: int = 64

        def __post_init__(self) -> None:
            super().__post_init__()
            self.require_positive("window")

    settings: Settings

    def __init__(self, vocab_size: int, **settings: Any) -> None:
        super().__init__(vocab_size, **settings)
        self.module = self.module_class(
            vocab_size, **{key: getattr(self.settings, key) for key in self.module_keywords}
        )
        if any(map(nn.parameter.is_lazy, self.module.parameters())):
            with torch.no_grad():
                self.module(torch.full((2, self.settings.window), END))
        window = self.settings.window
        self.pads = not (self.takes(1) and self.takes(max(1, window - 1))) and self.takes(window)

    def takes(self, time: int) -> bool:
        """Whether the module runs on rows of this length. A copy is asked, which may learn what it likes."""
        try:
            with torch.no_grad(), torch.random.fork_rng(devices=[]):
                tokens = torch.full((2, time), END, device=self.device)
                return copy.deepcopy(self.module).eval()(tokens).shape[1] == time
        except Exception:  # whatever is wrong is reported when the module is run in earnest
            return False

    @property
    def context_window(self) -> ContextWindow:
        return ContextWindow(self.settings.window, overlap=self.settings.window // 2)

    def features(self, tokens: Tensor, state: State = None) -> tuple[Tensor, State]:
        time = tokens.shape[1]
        if self.pads:
            tokens = functional.pad(tokens, (0, max(0, self.settings.window - time)), value=END)
        logits = self.module(tokens)
        wanted = [*tokens.shape, self.vocab_size]
        if not isinstance(logits, Tensor) or list(logits.shape) != wanted or not logits.is_floating_point():
            got = f"{logits.dtype} {list(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
            raise ModelError(
                f"forward returned {got}; it must return float logits [batch, time, vocab], here {wanted}."
            )
        return logits[:, :time] if self.pads else logits, None

    def log_probs(self, features: Tensor) -> Tensor:
        return features.to(torch.promote_types(features.dtype, torch.float32)).log_softmax(-1)


def adapt(module_class: type[nn.Module]) -> type[ModuleAdapter]:
    """The module as a model. Its constructor's keywords with a number, flag or text as default become settings."""
    keywords = {}
    for name, parameter in list(inspect.signature(module_class).parameters.items())[1:]:
        if type(parameter.default) is int and (name == "dropout" or parameter.annotation in (float, "float")):
            keywords[name] = float(parameter.default)
        elif type(parameter.default) in (int, float, bool, str):
            keywords[name] = parameter.default
    fields = [(name, type(default), field(default=default)) for name, default in keywords.items()]
    members = {
        "__module__": module_class.__module__,  # the scorer trusts only the harness's own classes to keep no state
        "name": module_class.__name__,
        "module_class": module_class,
        "module_keywords": tuple(keywords),
        "Settings": make_dataclass("Settings", fields, bases=(ModuleAdapter.Settings,), frozen=True),
    }
    return type(module_class.__name__, (ModuleAdapter,), members)
