"""Names a model that is given as a Python object, as `--model` would."""

import inspect
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmark.common.files import write_if_changed
from benchmark.common.paths import is_installed
from benchmark.common.source import LAYER
from benchmark.errors import UsageError
from benchmark.registry.builtin import built_ins
from benchmark.registry.extract import extract_source, file_of, is_importable


@dataclass(frozen=True)
class Layer:
    function: Callable[..., Any]


Model = str | Callable[..., Any] | Layer


def layer(function: Callable[..., Any]) -> Layer:
    """Marks a class or a factory as a layer, which takes attention's place in the Transformer's stack.

    One whose first argument is called `width`, `dim` or `d_model`, and that takes no vocabulary, needs no mark.
    """
    return Layer(function)


def model_texts(models: Sequence[Model], out: Path) -> list[str]:
    """Workers are other processes, so what a script or a notebook defines is written to a file under `out`."""
    texts, sources = [], dict[Path, str]()
    for model in models:
        if isinstance(model, str | os.PathLike):
            texts.append(os.fspath(model))
            continue
        function, text = _function(model), row_text(model, out)
        if text not in built_ins() and not is_importable(function):
            source = extract_source(function, out)
            if sources.setdefault(_file_for(function, out), source) != source:
                raise UsageError(
                    f"Two different models are called {function.__name__}. Rename one, or sweep a setting with `set`."
                )
        is_layer = isinstance(model, Layer) or (text not in built_ins() and _is_layer(function))
        texts.append(f"{LAYER}:{text}" if is_layer else text)
    for file, source in sources.items():
        write_if_changed(file, source.encode())
    return texts


def row_text(model: Model, out: Path) -> str:
    """With the file, so that another class of the same name cannot answer for it."""
    if isinstance(model, str):
        return model
    function = _function(model)
    name, module = function.__name__, function.__module__
    for built_in, entry in built_ins().items():
        if (entry.module, entry.class_name) == (module, name):
            return built_in
    file = file_of(function) if is_importable(function) else _file_for(function, out)
    return f"{module if file is None or (is_installed(file) and is_importable(function)) else _short(file)}:{name}"


def _function(model: Any) -> Any:
    function = model.function if isinstance(model, Layer) else model
    if not (inspect.isclass(function) or inspect.isfunction(function)) or not function.__name__.isidentifier():
        raise UsageError(
            f"A model cannot be a {'lambda' if inspect.isfunction(function) else type(function).__name__} object. "
            "Give a name, a class, or a function made with `def` that builds the module: each run needs a new one."
        )
    return function


def _file_for(function: Any, out: Path) -> Path:
    return out / "code" / f"{function.__name__}.py"


def _is_layer(function: Callable[..., Any]) -> bool:
    from benchmark.models.base.constructor import VOCABULARY
    from benchmark.models.base.layer_adapter import LAYER_WIDTH

    names = list(inspect.signature(function).parameters)
    return bool(names and LAYER_WIDTH.fullmatch(names[0])) and not any(map(VOCABULARY.fullmatch, names))


def _short(file: Path) -> Path:
    return file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file
