"""Turns an exception into one message that points to the user's own line."""

import inspect
import linecache
import sysconfig
import traceback
from pathlib import Path
from typing import Any

from benchmark.common.paths import PACKAGE, ROOT
from benchmark.errors import CellError, ModelError, OutputError, UsageError
from benchmark.models.base.language_model import LanguageModel
from benchmark.models.base.module_adapter import ModuleAdapter
from benchmark.models.base.user_layer import UserLayer
from benchmark.registry.plugins import PlugIn

_OWN_ERRORS = (CellError, ModelError, UsageError, FloatingPointError)
_LIBRARY_ROOTS = (Path(sysconfig.get_path("stdlib")), ROOT)
Frames = traceback.StackSummary


def explain(error: BaseException, plugin: PlugIn | None, model: LanguageModel | None = None) -> str:
    message = str(error).strip().split("\n\n")[0]
    if not isinstance(error, _OWN_ERRORS):
        message = f"{type(error).__name__}: {message}"
    message = " ".join([message, *getattr(error, "__notes__", [])])
    if plugin is None:
        return message
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return f"{_location(error.filename, error.lineno)}: SyntaxError: {error.msg}"
    place = last_user_line(traceback.extract_tb(error.__traceback__), plugin)
    if isinstance(error, OutputError):
        place = _return_line(error.forward)
    elif place is None and model is not None and not isinstance(error, CellError | UsageError | OSError):
        place = return_line(model)  # it went wrong after the user's code returned, so in what that returned
    return f"{place}: {message}" if place else message


def is_users(path: Path, plugin: PlugIn) -> bool:
    """Whether the file belongs to the plug-in's repository or package, and to no library."""
    if plugin.package:
        return path == plugin.file or path.is_relative_to(plugin.root / plugin.package)
    library = {"site-packages", "dist-packages"} & set(path.parts) or any(map(path.is_relative_to, _LIBRARY_ROOTS))
    inside = any(map(path.is_relative_to, plugin.search_path))
    return path.resolve() == plugin.file or (inside and not library and path.suffix == ".py")


def last_user_line(frames: Frames, plugin: PlugIn) -> str | None:
    own = [frame for frame in frames if is_users(Path(frame.filename), plugin)]
    return _location(own[-1].filename, own[-1].lineno or 0) if own else None


def return_line(model: LanguageModel) -> str | None:
    if layers := [module.layer for module in model.modules() if isinstance(module, UserLayer)]:
        return _return_line(layers[0].forward)
    if isinstance(model, ModuleAdapter):
        return _return_line(model.module.forward)
    return _return_line(getattr(model, "body", model.features))


def _return_line(function: Any) -> str | None:
    try:
        lines, first = inspect.getsourcelines(function)
        file = inspect.getfile(inspect.unwrap(function))
    except (OSError, TypeError):
        return None
    if "site-packages/torch/" in file or (function.__module__ or "").startswith(f"{PACKAGE}."):
        return None
    returns = [at for at, line in enumerate(lines) if line.lstrip().startswith("return")]
    return _location(file, first + (returns[-1] if returns else 0))


def _location(file: str, line: int) -> str:
    path = Path(file)
    shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    linecache.checkcache(file)
    return f"{shown}:{line} `{linecache.getline(file, line).strip()}`"
