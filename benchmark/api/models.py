"""Names a model that is given as a Python object, as `--model` would."""

import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmark.common.files import write_if_changed
from benchmark.errors import UsageError
from benchmark.registry.builtin import built_ins
from benchmark.registry.extract import extract_source, is_importable, is_installed


@dataclass(frozen=True)
class Layer:
    function: Callable[..., Any]


Model = str | Callable[..., Any] | Layer


def layer(function: Callable[..., Any]) -> Layer:
    """Marks a class or a factory as a layer, which takes attention's place in the Transformer's stack.

    One whose first argument is called `width`, `dim` or `d_model`, and that takes no vocabulary, needs no mark.
    """
    return Layer(function)


def model_text(model: Model, out: Path) -> str:
    """Workers are other processes, so what a script or a notebook defines is written to a file under `out`."""
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    function = model.function if isinstance(model, Layer) else model
    if not (inspect.isclass(function) or inspect.isfunction(function)) or not function.__name__.isidentifier():
        raise UsageError(
            f"A model cannot be a {'lambda' if inspect.isfunction(function) else type(function).__name__} object. "
            "Give a name, a class, or a function made with `def` that builds the module: each run needs a new one."
        )
    name, module = function.__name__, function.__module__
    for built_in, entry in built_ins().items():
        if (entry.module, entry.class_name) == (module, name):
            return built_in
    prefix = "layer:" if isinstance(model, Layer) or _is_layer(function) else ""
    if is_importable(function):
        file = Path(inspect.getfile(sys.modules[module]))
        return f"{prefix}{module if is_installed(file) else _short(file)}:{name}"
    file = out / "code" / f"{name}.py"
    write_if_changed(file, extract_source(function, out).encode())
    return f"{prefix}{_short(file)}:{name}"


def row_text(model: Model) -> str:
    """A stored row may be named by its class."""
    function = model.function if isinstance(model, Layer) else model
    if isinstance(function, str):
        return function
    found = [name for name, entry in built_ins().items() if entry.module == getattr(function, "__module__", "")]
    found = [name for name in found if built_ins()[name].class_name == function.__name__]
    return found[0] if found else getattr(function, "__name__", str(function))


def _is_layer(function: Callable[..., Any]) -> bool:
    from benchmark.models.base.constructor import VOCABULARY
    from benchmark.models.base.layer_adapter import LAYER_WIDTH

    names = list(inspect.signature(function).parameters)
    return bool(names and LAYER_WIDTH.fullmatch(names[0])) and not any(map(VOCABULARY.fullmatch, names))


def _short(file: Path) -> Path:
    return file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file
