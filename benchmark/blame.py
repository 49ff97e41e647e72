"""Turns an exception into one message that points to the user's own line."""

import inspect
import linecache
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .errors import CellError, UsageError
from .models.base import LanguageModel
from .models.errors import ModelError
from .registry import PlugIn
from .scoring import copy_of

_OWN_ERRORS = (CellError, ModelError, UsageError, FloatingPointError)


def explain(error: BaseException, plugin: PlugIn | None, model: LanguageModel | None = None) -> str:
    message = str(error).strip().split("\n\n")[0]
    if not isinstance(error, _OWN_ERRORS):
        message = f"{type(error).__name__}: {message}"
    if plugin is None:
        return message
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return f"{_place(error.filename, error.lineno)}: SyntaxError: {error.msg}"
    place = _last_user_line(traceback.extract_tb(error.__traceback__), plugin)
    if place is None and model is not None and not isinstance(error, FloatingPointError | OSError):
        place = _return_line(model)  # it went wrong after the user's code returned, so in what that returned
    return f"{place}: {message}" if place else message


def explain_nan(model: LanguageModel, inputs: Tensor, plugin: PlugIn | None) -> str:
    """Runs the model again, and names the line where a NaN first appears."""
    if plugin and all(param.isfinite().all() for param in model.parameters()):
        for training in (True, False):
            with _FindNaN() as finder:
                twin = copy_of(model).train(training)
                finder.frames = None
                features, _ = twin.features(inputs.to(model.device))
            frames = finder.frames or (None if features.isfinite().all() else finder.first_infinite)
            if frames and (place := _last_user_line(frames, plugin)):
                return f"It begins at {place}, whose result is not finite. Guard that operation, or lower lr."
    where = f" Look for a gradient that is infinite (a sqrt or log at 0) above {_return_line(model)}." if plugin else ""
    return f"Training has diverged: lower lr, or set clip.{where}"


class _FindNaN(TorchFunctionMode):
    frames: traceback.StackSummary | None = None
    first_infinite: traceback.StackSummary | None = None

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        uninitialised = "empty" in getattr(func, "__name__", "")
        if isinstance(result, Tensor) and result.is_floating_point() and not uninitialised:
            if self.frames is None and torch.isnan(result).any():
                self.frames = traceback.extract_stack()
            if self.first_infinite is None and torch.isinf(result).any():
                self.first_infinite = traceback.extract_stack()
        return result


def _last_user_line(frames: Iterable[traceback.FrameSummary], plugin: PlugIn) -> str | None:
    package = plugin.root / plugin.module.partition(".")[0] if plugin.module else None
    checkout = Path(__file__).parent.parent
    harness = [checkout / "benchmark", *([checkout / "models"] if (checkout / "datamodules").is_dir() else [])]
    for frame in reversed(list(frames)):
        path = Path(frame.filename)
        foreign = "site-packages" in path.parts or any(path.is_relative_to(folder) for folder in harness)
        own = path.is_relative_to(package) if package else path.is_relative_to(plugin.root) and not foreign
        if (own or path == plugin.file) and path.suffix == ".py":
            return _place(frame.filename, frame.lineno or 0)
    return None


def _return_line(model: LanguageModel) -> str | None:
    function = getattr(model, "body", None) or getattr(model, "module", model).forward
    try:
        lines, first = inspect.getsourcelines(function)
        file = inspect.getfile(inspect.unwrap(function))
    except (OSError, TypeError):
        return None
    returns = [at for at, line in enumerate(lines) if line.lstrip().startswith("return")]
    return _place(file, first + (returns[-1] if returns else 0))


def _place(file: str, line: int) -> str:
    path = Path(file)
    shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    return f"{shown}:{line} `{linecache.getline(file, line).strip()}`"
