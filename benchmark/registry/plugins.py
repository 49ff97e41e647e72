"""Resolves what a user types after `--model`: a built-in name, FILE.py:Class, an entry point or hf:NAME."""

import functools
import importlib.util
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
    """A class in a user's file, written `ROOT/./FILE.py:Class`, or an entry point, written `entry:NAME`."""

    file: Path
    class_name: str
    root: Path
    module: str | None = None  # set for an entry point, which is imported by name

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
    path, colon, class_name = text.rpartition(":")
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


def _pretrained_source(name: str, base: Path) -> str:
    if importlib.util.find_spec("transformers") is None:
        raise UsageError("A pretrained model needs the `hf` extra. In a clone of pplboard, run: pip install '.[hf]'")
    folder = base / Path(name).expanduser()
    if not folder.is_dir() and name.startswith((".", "/", "~")):
        raise UsageError(f"There is no folder {folder}. Give a saved model's folder, or hf:OWNER/NAME.")
    return f"hf:{folder.resolve() if folder.is_dir() else name}"


def kind_of(source: str) -> str:
    if source in built_ins():
        return built_ins()[source].kind
    return "pretrained" if source.startswith("hf:") else "mixture" if source.startswith("mix:") else "neural"


def plug_in(source: str) -> PlugIn | None:
    if source.startswith("entry:"):
        point = entry_points().get(source[6:])
        top = point and importlib.util.find_spec(point.module.partition(".")[0])
        if not point or not top:
            raise UsageError(f"No installed package provides the model '{source[6:]}'. Install it again.")
        root = Path(next(iter(top.submodule_search_locations or []), top.origin or "")).parent
        base = root.joinpath(*point.module.split("."))
        return PlugIn(
            base / "__init__.py" if base.is_dir() else base.with_suffix(".py"), point.attr, root, point.module
        )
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
    """The file of a plug-in that was given by its path."""
    plugin = plug_in(source) if "/./" in source else None
    return plugin.file if plugin else None
