"""Imports a model's class: a built-in, a class in a user's file, or an entry point."""

import functools
import importlib
import importlib.util
import inspect
import sys
from pathlib import Path
from types import ModuleType

from torch import nn

from .blame import explain
from .errors import UsageError
from .models.base import LanguageModel
from .models.counts.base import CountModel
from .models.plain import adapt
from .models.trainable import TrainableModel
from .registry import PlugIn, built_ins, plug_in, suggestion


def load_class(source: str) -> type[LanguageModel]:
    if built_in := built_ins().get(source):
        return getattr(importlib.import_module(built_in.module), built_in.class_name)
    plugin = plug_in(source)
    if plugin is None or not plugin.file.is_file():
        raise UsageError(f"The model {plugin.file if plugin else source} is no longer there. Put it back.")
    try:
        module = importlib.import_module(plugin.module) if plugin.module else _import_file(plugin)
    except (Exception, SystemExit) as error:
        raise UsageError(f"{plugin.file.name} cannot be imported. {explain(error, plugin)}") from error
    try:
        found = functools.reduce(getattr, plugin.class_name.split("."), module)
    except AttributeError:
        names = [
            name for name, value in vars(module).items() if inspect.isclass(value) and issubclass(value, nn.Module)
        ]
        advice = suggestion(plugin.class_name, names) if names else "Define it as a subclass of torch.nn.Module."
        raise UsageError(f"{plugin.file} has no class {plugin.class_name}. {advice}") from None
    if not (inspect.isclass(found) and issubclass(found, nn.Module)):
        raise UsageError(f"{plugin.class_name} in {plugin.file} must be a subclass of torch.nn.Module.")
    return found if issubclass(found, TrainableModel | CountModel) else adapt(found)


def _import_file(plugin: PlugIn) -> ModuleType:
    """Imports the file under the name that its own repository gives it, so that it can import its neighbours."""
    *first, own_folder = (str(folder) for folder in plugin.search_path)
    checkout = Path(__file__).parent.parent  # its `models` would hide the user's
    rest = [entry for entry in sys.path if entry not in first and not _is_checkout(Path(entry), checkout)]
    sys.path[:] = [*first, *rest, own_folder] if first else [own_folder, *rest]
    importlib.invalidate_caches()
    parts = plugin.file.relative_to(plugin.import_root).with_suffix("").parts
    top = sys.modules.get(parts[0])
    if top is not None and not _lies_in(top, plugin.import_root):
        if _lies_in(top, Path(sys.prefix), Path(sys.base_prefix), Path(__file__).parent):
            parts = (f"_plugin_{plugin.file.stem}",)  # the name is a library's
        else:  # or another repository's
            for name in [name for name in sys.modules if name.partition(".")[0] == parts[0]]:
                del sys.modules[name]
    if parts[-1] == "__init__":
        return importlib.import_module(".".join(parts[:-1]))
    if len(parts) > 1:
        importlib.import_module(".".join(parts[:-1]))
    spec = importlib.util.spec_from_file_location(".".join(parts), plugin.file)
    assert spec
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # From the source itself: cached bytecode would miss an edit of the same size within the same second.
    exec(compile(plugin.file.read_bytes(), plugin.file, "exec", dont_inherit=True), vars(module))
    return module


def _is_checkout(entry: Path, checkout: Path) -> bool:
    return entry.resolve() == checkout and (checkout / "datamodules").is_dir()


def _lies_in(module: ModuleType, *folders: Path) -> bool:
    place = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", [])), sys.base_prefix)
    return any(Path(place).is_relative_to(folder) for folder in folders)
