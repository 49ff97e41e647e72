"""Resolves what a user types after `--model`: a built-in, a plug-in, `layer:`, `scratch:` or `hf:`."""

import contextlib
import functools
import importlib.util
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from benchmark.common.formatting import suggestion
from benchmark.common.paths import PACKAGE
from benchmark.errors import UsageError
from benchmark.registry.builtin import built_ins
from benchmark.registry.source_hash import import_statements, imported_files

ENTRY_POINTS = "pplboard.models"


@dataclass(frozen=True)
class PlugIn:
    """A user's class or factory. Its source is `ROOT/./FILE.py:NAME`, `module:MODULE:NAME` or `entry:NAME`.

    A layer's source is one of those after `layer:`.
    """

    file: Path
    class_name: str
    root: Path
    module: str | None = None  # set where it is installed, and so imported by name

    @property
    def import_root(self) -> Path:
        """The folder that the file's dotted name starts from."""
        if self.module:
            return self.root
        statements = import_statements(self.file)
        folder = self.file.parent
        while (folder / "__init__.py").is_file() and folder != folder.parent:
            folder = folder.parent
        # Where `__init__.py` files are missing, the file's own imports show which folders are packages.
        for parent in self.file.parents:
            children = [parent / parts[1] for dots, parts in statements if not dots and parts[:-1][:1] == [parent.name]]
            if any(child.is_dir() or child.with_name(f"{child.name}.py").is_file() for child in children):
                return min(folder, parent.parent)
        climbed = max((dots for dots, _ in statements), default=0)
        if folder == self.file.parent and all(map(str.isidentifier, folder.relative_to(self.root).parts)):
            folder = self.root
        return min([folder, *self.file.parents[climbed : climbed + 1]])

    @property
    def search_path(self) -> list[Path]:
        return [self.root] if self.module else list(dict.fromkeys([self.import_root, self.root, self.file.parent]))

    def own_files(self) -> set[Path]:
        """The file, its packages, and what they import from the same repository or installed package."""
        only, roots = self.module and self.module.partition(".")[0], self.search_path
        packages = [folder / "__init__.py" for folder in self.file.parents if roots[0] in folder.parents]
        starts = [self.file, *(path for path in packages if path.is_file())]
        return {path for start in starts for path in imported_files(start, roots, only)}


@functools.cache
def entry_points() -> dict[str, metadata.EntryPoint]:
    return {point.name: point for point in metadata.entry_points(group=ENTRY_POINTS) if point.name not in built_ins()}


def identify(text: str, others: Iterable[str] = (), base: Path | None = None) -> tuple[str, str]:
    """The row name and the source of what a user typed. A relative path is taken from `base`."""
    if text in built_ins():
        return text, text
    if text in entry_points():
        return text, f"entry:{text}"
    if text.startswith("hf:") and text[3:]:
        return text, _pretrained_source(text[3:], base or Path.cwd())
    if text.startswith("scratch:"):
        return text, _scratch_source(text.removeprefix("scratch:"), base or Path.cwd())
    if text.startswith("layer:"):
        name, source = identify(text.removeprefix("layer:"), base=base)
        if source.startswith("layer:") or not plug_in(source):
            raise UsageError(f"{text} names no layer. Give your own, as in layer:FILE.py:Class.")
        return name, f"layer:{source}"
    path, colon, class_name = text.rpartition(":")
    if all(map(str.isidentifier, [*path.split("."), class_name])) and not path.endswith(".py"):
        if path.partition(".")[0] == "transformers":
            raise UsageError("Give a transformers model by its type, as in scratch:llama, or as scratch:config.json.")
        local = _module_file(base or Path.cwd(), path)
        if not local.is_file():
            if not _installed(path, class_name):
                raise UsageError(f"There is no module {path}, here or installed. Install it, or give FILE.py:Class.")
            return class_name, f"module:{text}"
        path = str(local)
    if text.endswith(".py") or (colon and path.endswith(".py") and not class_name.isidentifier()):
        raise UsageError(f"Name the class in the file too, as in {path if path.endswith('.py') else text}:MyModel.")
    if not path.endswith(".py"):
        known = [*built_ins(), *entry_points(), *others]
        raise UsageError(f"There is no model '{text}'. {suggestion(text, known)} Your own is given as FILE.py:Class.")
    file = ((base or Path.cwd()) / Path(path).expanduser()).resolve()
    if not file.is_file():
        raise UsageError(f"There is no file {file}. Give the path of the file that defines {class_name}.")
    projects = (folder for folder in file.parents if (folder / ".git").exists() or (folder / "pyproject.toml").exists())
    here = Path.cwd().resolve()
    root = here if file.is_relative_to(here) else next(projects, file.parent)
    return class_name, f"{root}/./{file.relative_to(root)}:{class_name}"


def _module_file(root: Path, module: str) -> Path:
    base = root.joinpath(*module.split("."))
    return base / "__init__.py" if (base / "__init__.py").is_file() else base.with_suffix(".py")


def _installed(module: str, name: str) -> PlugIn | None:
    """Finds the module's file without importing it."""
    top = importlib.util.find_spec(module.partition(".")[0])
    if not top:
        return None
    root = Path(next(iter(top.submodule_search_locations or []), top.origin or "")).parent
    file = _module_file(root, module)
    return PlugIn(file, name, root, module) if file.is_file() else None


def _require_transformers() -> None:
    if importlib.util.find_spec("transformers") is None:
        raise UsageError("This model needs the `hf` extra. In a clone of pplboard, run: pip install '.[hf]'")


def _scratch_source(name: str, base: Path) -> str:
    _require_transformers()
    if re.fullmatch(r"[\w-]+", name) and not (base / name / "config.json").is_file():
        return f"scratch:{name}"
    path = base / Path(name).expanduser()
    file = path / "config.json" if path.is_dir() else path
    if not file.is_file():
        raise UsageError(f"There is no file {file}. Give scratch:PATH/config.json, or a type such as scratch:llama.")
    return f"scratch:{file.resolve()}"


def _pretrained_source(name: str, base: Path) -> str:
    _require_transformers()
    folder = base / Path(name).expanduser()
    if not folder.is_dir() and name.startswith((".", "/", "~")):
        raise UsageError(f"There is no folder {folder}. Give a saved model's folder, or hf:OWNER/NAME.")
    return f"hf:{folder.resolve() if folder.is_dir() else name}"


def kind_of(source: str) -> str:
    if source in built_ins():
        return built_ins()[source].kind
    return "pretrained" if source.startswith("hf:") else "mixture" if source.startswith("mix:") else "neural"


def plug_in(source: str) -> PlugIn | None:
    source = source.removeprefix("layer:")
    if source.startswith(("entry:", "module:")):
        kind, _, name = source.partition(":")
        point = entry_points().get(name) if kind == "entry" else metadata.EntryPoint(name, name, ENTRY_POINTS)
        if not (found := point and _installed(point.module, point.attr)):
            raise UsageError(f"No installed package provides the model '{name}'. Install it again.")
        return found
    root_text, marker, rest = source.partition("/./")
    if not marker or kind_of(source) != "neural":
        return None
    path, _, class_name = rest.rpartition(":")
    return PlugIn(Path(root_text or "/") / path, class_name, Path(root_text or "/"))


def package_versions(source: str) -> dict[str, str]:
    """Of the installed packages that a plug-in imports, besides those that every record names."""
    files = plugin.own_files() if (plugin := plug_in(source)) else set()
    imported = {parts[0] for path in files for dots, parts in import_statements(path) if not dots}
    imported -= {*sys.stdlib_module_names, PACKAGE, "torch", "numpy"}
    providers = metadata.packages_distributions() if imported else {}  # it reads every installed package's file list
    return {name: metadata.version(name) for module in sorted(imported) for name in providers.get(module, [])}


def model_file(source: str) -> Path | None:
    """The file of a plug-in that was given by its path or its module, if that is still installed."""
    with contextlib.suppress(UsageError):
        if not source.removeprefix("layer:").startswith("entry:") and (plugin := plug_in(source)):
            return plugin.file
    return None
