"""Imports a model's class: a built-in, or a user's class or factory inside its adapter."""

import contextlib
import functools
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Iterator, Mapping
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn
from torch.optim import Optimizer

from benchmark import models
from benchmark.budgets import BUDGETS, RECIPE
from benchmark.common.files import digest
from benchmark.common.formatting import suggestion
from benchmark.common.paths import PACKAGE, ROOT, is_installed
from benchmark.common.source import LAYER, OPTIMIZER, PART_FORMS, SCRATCH, SLOTS, Source
from benchmark.errors import UsageError
from benchmark.models.base.constructor import VOCABULARY
from benchmark.models.base.language_model import LanguageModel
from benchmark.models.base.module_adapter import adapt
from benchmark.models.base.parts import LAYER_WIDTH, LayerModel, with_part
from benchmark.models.base.trainable import TrainableModel
from benchmark.models.layers.attention import Attention
from benchmark.models.ngram.base import CountModel
from benchmark.models.transformer import Transformer
from benchmark.registry.builtin import built_ins
from benchmark.registry.opened import forget_opened, watch_opened
from benchmark.registry.plugins import PlugIn, plug_in
from benchmark.registry.presets import with_layer_presets, with_module_presets
from benchmark.registry.revisions import joined
from benchmark.registry.scratch import CHECKED, scratch_factory
from benchmark.registry.source_hash import file_fingerprint
from benchmark.registry.tracebacks import explain
from benchmark.registry.wrappers import wrapper_advice

_NAMES = {nn.Module: "torch.nn.Module", Optimizer: "torch.optim.Optimizer"}
_imported: dict[Path, bytes] = {}  # the files of the plug-in that was loaded last, as they were then
_modules: set[str] = set()  # that loading plug-ins has imported, outside installed packages
_seen: set[Path] = set()  # their files
_versions: dict[Source, str] = {}


def loaded_version(*sources: Source) -> str | None:
    """A hash of a model's plug-ins as they were imported, whatever was edited since. None if it has none."""
    versions = [_versions[source] for source in sources if source in _versions]
    return joined(versions) if versions else None


def load_class(source: Source, parts: Mapping[str, Source] = {}) -> type[LanguageModel]:
    """`parts` has the user's own, by slot."""
    model_class: Any
    if source.is_built_in and (built_in := built_ins().get(source.name)):
        model_class = getattr(importlib.import_module(built_in.module), built_in.class_name)
    elif source.form == SCRATCH:
        model_class = with_module_presets(adapt(scratch_factory(source.name), str(source)))
        shared = model_class.shared_presets
        model_class.shared_presets = {name: shared.get(name, {}) | {CHECKED: True} for name in (*BUDGETS, RECIPE)}
    elif source.form == LAYER:
        model_class = with_layer_presets(_with_part(LayerModel, source, named=True))
    elif source.form in PART_FORMS:
        model_class = _with_part(Transformer, source, named=True)
    else:
        model_class = _as_model(*_find(source))
    for _, part in sorted(parts.items()):
        model_class = _with_part(model_class, part, named=False)
    return model_class


def _find(source: Source) -> tuple[Any, PlugIn]:
    plugin = plug_in(source)
    if plugin is None or not plugin.file.is_file():
        raise UsageError(f"{plugin.file if plugin else source} is gone. Put it back, or give `run` its new path.")
    try:
        module = _import(plugin)
    except (Exception, SystemExit) as error:
        advice = " Put script code under `if __name__ == '__main__':`." if isinstance(error, SystemExit) else ""
        raise UsageError(f"{plugin.file.name} cannot be imported. {explain(error, plugin)}{advice}") from error
    _versions[source] = digest(sorted(file_fingerprint(path) for path in plugin.own_files()))
    try:
        return functools.reduce(getattr, plugin.class_name.split("."), module), plugin
    except AttributeError:
        base = Optimizer if source.form == OPTIMIZER else nn.Module
        names = [name for name, value in vars(module).items() if _is_subclass(value, base)]
        advice = suggestion(plugin.class_name, names) if names else f"Define it as a subclass of {_NAMES[base]}."
        raise UsageError(f"{plugin.file} has no class {plugin.class_name}. {advice}") from None


def _is_subclass(value: Any, base: Any) -> bool:
    return inspect.isclass(value) and issubclass(value, base)


def _require_kind(found: Any, plugin: PlugIn, base: type) -> None:
    is_factory = callable(found) and not inspect.isclass(found) and not isinstance(found, nn.Module)
    if not (_is_subclass(found, base) or is_factory):
        advice = " Name an optimizer as optimizer:FILE.py:Class." if _is_subclass(found, Optimizer) else ""
        raise UsageError(
            f"{plugin.class_name} in {plugin.file} must be a subclass of {_NAMES[base]}, or a function that returns "
            f"one.{advice}"
        )


def _with_part(base: type[LanguageModel], source: Source, named: bool) -> Any:
    (found, plugin), slot = _find(source), next(slot for slot, form in SLOTS.items() if form == source.form)
    _require_kind(found, plugin, Optimizer if source.form == OPTIMIZER else nn.Module)
    if _is_subclass(found, LanguageModel):
        raise UsageError(f"{plugin.class_name} in {plugin.file} is a whole model. Leave out `{source.form}:`.")
    model_class = with_part(base, slot, found, plugin.class_name, source.form if named else slot, named)
    if model_class.constructor.missing or not model_class.constructor.size:
        if source.form == OPTIMIZER:
            raise UsageError(f"{plugin.class_name} must take (params, lr), and have defaults for its other arguments.")
        raise UsageError(wrapper_advice(model_class.constructor, plugin, source.form))
    return model_class


def takes_width_first(function: Any) -> bool:
    """And no vocabulary, as a part does."""
    names = list(inspect.signature(function).parameters)
    return bool(names and LAYER_WIDTH.fullmatch(names[0])) and not any(map(VOCABULARY.fullmatch, names))


def _as_model(found: Any, plugin: PlugIn) -> type[LanguageModel]:
    label = f"{plugin.class_name} in {plugin.file}"
    _require_kind(found, plugin, nn.Module)
    if _is_subclass(found, Attention) or takes_width_first(found):
        raise UsageError(
            f"{label} takes a width and no vocabulary, so it is a part of a model. Name it as layer:FILE.py:Class, "
            "or with mlp: or norm:."
        )
    if _is_subclass(found, TrainableModel | CountModel):
        try:
            inspect.signature(found).bind(2, any_setting=0)
        except TypeError:
            raise UsageError(
                f"The constructor of {label} must take (vocab_size, **settings), and pass both on."
            ) from None
        model_class = found
    else:
        adapter = adapt(found, plugin.class_name)
        if adapter.constructor.missing or not adapter.constructor.size:
            raise UsageError(wrapper_advice(adapter.constructor, plugin))
        model_class = with_module_presets(adapter)
    if getattr(model_class.Settings, "epochs", 0) or any(p.get("epochs") for p in model_class.presets.values()):
        raise UsageError(
            f"{label} sets its own `epochs`, which would overrun the budget. Give them with --set instead."
        )
    return model_class


def _import(plugin: PlugIn) -> ModuleType:
    watch_opened()
    own = plugin.own_files()
    _clear_import_caches(own)
    with noting_imports():
        return importlib.import_module(plugin.module or _name_for_import(plugin))


@contextlib.contextmanager
def noting_imports() -> Iterator[None]:
    before = set(sys.modules)
    try:
        yield
    finally:
        for name in set(sys.modules) - before:
            if (file := _file_of(sys.modules[name])) and not (is_installed(file) or name.startswith(f"{PACKAGE}.")):
                _modules.add(name)
                _seen.add(file)


def forget_plug_ins() -> None:
    """The next load runs their files again, and so reads again whatever those read."""
    while _modules:
        sys.modules.pop(_modules.pop(), None)
    forget_opened()


def _clear_import_caches(own: set[Path]) -> None:
    """Drops cached modules and bytecode, so that an import reads the files as they are now."""
    current = {path: path.read_bytes() for path in own}
    if current != _imported:
        for name, module in list(sys.modules.items()):
            if _file_of(module) in _imported and not name.startswith(f"{PACKAGE}."):
                del sys.modules[name]
        _imported.clear()
        _imported.update(current)
    for path in {*own, *_seen}:  # Python's own check misses an edit of the same size within the same second
        bytecode = Path(importlib.util.cache_from_source(str(path)))
        with contextlib.suppress(OSError):
            if bytecode.stat().st_mtime_ns <= path.stat().st_mtime_ns:
                bytecode.unlink()
    importlib.invalidate_caches()


def _name_for_import(plugin: PlugIn) -> str:
    """Arranges for the file to be imported under the name that its own repository gives it."""
    ours = Path(models.__file__).resolve().parent
    if plugin.file.is_relative_to(ours):
        return ".".join([models.__name__, *plugin.file.relative_to(ours).with_suffix("").parts])
    *first, own_folder = (str(folder) for folder in plugin.search_path)
    checkout = ours.parent  # its `models` would hide the user's
    rest = [entry for entry in sys.path if entry not in [*first, own_folder] and Path(entry).resolve() != checkout]
    sys.path[:] = [*first, *rest, own_folder] if first else [own_folder, *rest]

    top, *below = plugin.file.relative_to(plugin.import_root).with_suffix("").parts
    place = plugin.import_root / top if below else plugin.file
    loaded = sys.modules.get(top)
    if loaded is None or place not in _paths(loaded):
        if "." in top or top in sys.stdlib_module_names or (loaded and _is_library(loaded)):
            top = f"_plugin_{top.replace('.', '_')}"
        for name in [name for name in sys.modules if name.partition(".")[0] == top]:
            del sys.modules[name]  # another repository's
        _import_as(top, place)
    return ".".join([top, *below]).removesuffix(".__init__")


def _import_as(name: str, place: Path) -> None:
    """By its path, since a folder without `__init__.py` loses to any installed package of its name."""
    file = place / "__init__.py" if place.is_dir() else place
    spec = importlib.util.spec_from_file_location(name, file) if file.is_file() else None
    if spec is None:
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(place)]
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        if spec.loader:
            spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise


def _file_of(module: Any) -> Path | None:
    file = vars(module).get("__file__") if type(module) is ModuleType else None
    return Path(file) if isinstance(file, str) else None


def _paths(module: ModuleType) -> list[Path]:
    return [Path(path) for path in [*getattr(module, "__path__", []), _file_of(module)] if path]


def _is_library(module: ModuleType) -> bool:
    return any(is_installed(path) or path.is_relative_to(ROOT) for path in _paths(module))
