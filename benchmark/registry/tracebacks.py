"""Turns an exception into one message that points to the user's own line."""

import contextlib
import dataclasses
import inspect
import linecache
import sysconfig
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from benchmark import board as leaderboards
from benchmark import datamodules, models
from benchmark.errors import CellError, UsageError
from benchmark.models.base.errors import ModelError
from benchmark.models.base.language_model import LanguageModel
from benchmark.models.base.module_adapter import PlainModel
from benchmark.registry.builtin import PlugIn
from benchmark.scoring.scorer import copy_of

_OWN_ERRORS = (CellError, ModelError, UsageError, FloatingPointError)
_FOREIGN = [
    Path(sysconfig.get_path("stdlib")),
    *(Path(file).parent for file in (__file__, datamodules.__file__, leaderboards.__file__, models.__file__)),
]
Frames = traceback.StackSummary


def explain(error: BaseException, plugin: PlugIn | None, model: LanguageModel | None = None) -> str:
    message = str(error).strip().split("\n\n")[0]
    if not isinstance(error, _OWN_ERRORS):
        message = f"{type(error).__name__}: {message}"
    if plugin is None:
        return message
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return f"{_place(error.filename, error.lineno)}: SyntaxError: {error.msg}"
    frames = traceback.extract_tb(error.__traceback__)
    place = _last_user_line(frames, plugin)
    if place is None and model is not None and not isinstance(error, CellError | UsageError | OSError):
        place = _return_line(model)  # it went wrong after the user's code returned, so in what that returned
        if frames and "self.body(" in (frames[-1].line or "") and not isinstance(error, NotImplementedError):
            message = "body must take (x, state) and return two things: the features, and the state or None."
    if isinstance(error, NotImplementedError) and frames and frames[-1].name == "body":
        message = "Give the class a method body(self, x, state), which returns the features and the state."
    return (f"{place}: {message}" if place else message) + _window_advice(model)


def _window_advice(model: LanguageModel | None) -> str:
    if not isinstance(model, PlainModel) or model.takes(window := model.settings.window):
        return ""
    fitting = next((size for size in (32, 128, 256, 512, 1024, 16, 8) if model.takes(size)), None)
    advice = f" It runs on rows of {fitting} tokens, but the window is {window}: --set {model.name}.window={fitting}"
    return advice if fitting else ""


def explain_nan(model: LanguageModel, inputs: Tensor, plugin: PlugIn | None) -> str:
    """Runs the model again, and names the line where a NaN first appears."""
    if plugin is None:
        return "Training has diverged: lower lr, or set clip."
    with contextlib.suppress(Exception):  # a failed search must not hide the failure itself
        if not all(param.isfinite().all() for param in model.parameters()):
            model = type(model)(model.vocab_size, **dataclasses.asdict(model.settings)).to(model.device)
        for training in (True, False):
            frames, what = _trace(copy_of(model).train(training), inputs.to(model.device))
            if frames and (place := _last_user_line(frames, plugin)):
                return f"It begins at {place}, whose {what} is not finite. Guard that operation, or lower lr."
    return (
        f"Training has diverged: lower lr, or set clip. If that fails, look above {_return_line(model) or plugin.file}."
    )


def _trace(model: LanguageModel, inputs: Tensor) -> tuple[Frames | None, str]:
    with torch.enable_grad():
        with _FindNaN() as finder:
            features, _ = model.features(inputs)
        if not features.isfinite().all():
            return finder.nan or finder.infinite, "result"
        if features.requires_grad:
            features.backward(torch.randn_like(features))
    return finder.gradient, "gradient"


class _FindNaN(TorchFunctionMode):
    """Notes the call stack of the first operation with each kind of fault."""

    nan: Frames | None = None
    infinite: Frames | None = None
    gradient: Frames | None = None

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        uninitialised = "empty" in getattr(func, "__name__", "")
        if isinstance(result, Tensor) and result.is_floating_point() and not uninitialised:
            frames = traceback.extract_stack(limit=40)
            if self.nan is None and result.isnan().any():
                self.nan = frames
            if self.infinite is None and result.isinf().any():
                self.infinite = frames
            if result.grad_fn:
                result.grad_fn.register_hook(lambda gradients, _: self._check(gradients, frames))
        return result

    def _check(self, gradients: Iterable[Tensor | None], frames: Frames) -> None:
        if self.gradient is None and not all(part is None or part.isfinite().all() for part in gradients):
            self.gradient = frames


def is_users(path: Path, plugin: PlugIn) -> bool:
    """Whether the file belongs to the plug-in's repository or package, and to no library."""
    if plugin.module:
        return path == plugin.file or path.is_relative_to(plugin.root / plugin.module.partition(".")[0])
    foreign = {"site-packages", "dist-packages"} & set(path.parts) or any(map(path.is_relative_to, _FOREIGN))
    inside = any(map(path.is_relative_to, plugin.search_path))
    return path == plugin.file or (inside and not foreign and path.suffix == ".py")


def _last_user_line(frames: Frames, plugin: PlugIn) -> str | None:
    own = [frame for frame in frames if is_users(Path(frame.filename), plugin)]
    return _place(own[-1].filename, own[-1].lineno or 0) if own else None


def _return_line(model: LanguageModel) -> str | None:
    function = model.module.forward if isinstance(model, PlainModel) else getattr(model, "body", model.features)
    try:
        lines, first = inspect.getsourcelines(function)
        file = inspect.getfile(inspect.unwrap(function))
    except (OSError, TypeError):
        return None
    if "site-packages/torch/" in file or (function.__module__ or "").startswith(f"{__package__}."):
        return None
    returns = [at for at, line in enumerate(lines) if line.lstrip().startswith("return")]
    return _place(file, first + (returns[-1] if returns else 0))


def _place(file: str, line: int) -> str:
    path = Path(file)
    shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    linecache.checkcache(file)
    return f"{shown}:{line} `{linecache.getline(file, line).strip()}`"
