"""Writes out a class or a function from a script or a notebook, with all that it refers to, as a module of its own.

A pickle would do for a worker, but it could not be read, hashed, or opened safely by anyone else.
"""

import argparse
import ast
import builtins
import contextlib
import dataclasses
import inspect
import linecache
import symtable
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from benchmark.common.paths import PACKAGE
from benchmark.errors import UsageError

_DEFINITIONS = (ast.ClassDef, ast.FunctionDef)


def is_importable(value: Any) -> bool:
    """Whether another process can import it by its name, without running the user's script."""
    module = sys.modules.get(getattr(value, "__module__", None) or "")
    found = getattr(module, getattr(value, "__name__", ""), None)
    return found is value and module is not None and module.__name__ not in ("__main__", "__mp_main__")


def is_installed(file: Path) -> bool:
    return "site-packages" in file.parts or any(file.is_relative_to(each) for each in (sys.prefix, sys.base_prefix))


def extract_source(definition: Any, out: Path) -> str:
    """`out` is the folder that the file will lie under."""
    extraction = _Extraction(definition.__name__, out)
    extraction.add(definition.__name__, definition)
    paths = [f"import sys\n\nsys.path.append({str(folder)!r})" for folder in sorted(extraction.folders)]
    header = ["from __future__ import annotations"] * extraction.postpones_annotations + paths
    return "\n\n\n".join(["\n".join([*header, *sorted(extraction.imports)]), *extraction.statements]).strip() + "\n"


class _Extraction:
    def __init__(self, model: str, out: Path) -> None:
        self.model, self.out = model, out
        self.values: dict[str, Any] = {}
        self.imports: list[str] = []
        self.statements: list[str] = []
        self.folders: set[Path] = set()  # of the user's own modules, where a worker would not look
        self.postpones_annotations = False

    def add(self, name: str, value: Any) -> None:
        if name in self.values:
            if self.values[name] is not value and inspect.isclass(value):
                raise self._refusal(f"two different classes called {name}; run the cells that use the older one again")
            return
        self.values[name] = value
        if isinstance(value, ModuleType):
            self._import(value.__name__, f"import {value.__name__}", value.__name__, name)
        elif is_importable(value):
            self._import(value.__module__, f"from {value.__module__} import {value.__name__}", value.__name__, name)
        elif (inspect.isclass(value) or inspect.isfunction(inspect.unwrap(value))) and value.__name__.isidentifier():
            if name == value.__name__:
                self._define(inspect.unwrap(value))
            else:
                self.add(value.__name__, value)
                self.statements.append(f"{name} = {value.__name__}")
        else:
            self._constant(name, value)

    def _import(self, module: str, statement: str, imported: str, name: str) -> None:
        self.imports.append(statement if name == imported else f"{statement} as {name}")
        top = sys.modules[module.partition(".")[0]]
        place = next(iter(getattr(top, "__path__", [])), getattr(top, "__file__", None))
        if place and top.__name__ != PACKAGE and not is_installed(Path(place)):
            folder = Path(place).resolve().parent
            self.folders |= set() if folder == Path.cwd().resolve() and self.out.is_relative_to(folder) else {folder}

    def _constant(self, name: str, value: Any) -> None:
        with contextlib.suppress(ValueError, SyntaxError):
            if type(copy := ast.literal_eval(repr(value))) is type(value) and copy == value:
                return self.statements.append(f"{name} = {value!r}")
        if dataclasses.is_dataclass(value) or isinstance(value, SimpleNamespace | argparse.Namespace):  # a config
            kind = type(value)
            self.add(kind.__name__, kind)
            for field, item in vars(value).items():
                self.add(f"{name}_{field}", item)
            fields = ", ".join(f"{field}={name}_{field}" for field in vars(value))
            return self.statements.append(f"{name} = {kind.__name__}({fields})")
        if type(value).__module__ == "torch" and type(value).__name__ in ("dtype", "device"):
            self.add("torch", sys.modules["torch"])
            return self.statements.append(f"{name} = {'torch.' * (type(value).__name__ == 'device')}{value!r}")
        raise self._refusal(f"`{name}`, a {type(value).__name__} from outside it. Make that inside the model")

    def _define(self, definition: Any) -> None:
        source, tree = self._source_of(definition)
        self.postpones_annotations |= any(
            isinstance(node, ast.ImportFrom) and node.module == "__future__" for node in tree.body
        )
        scope = _scope_of(definition)
        for name in sorted(_free_names(symtable.symtable(source, "model", "exec"))):
            if name in scope:
                self.add(name, scope[name])
            elif not hasattr(builtins, name) and not name.startswith("__") and not self.postpones_annotations:
                raise self._refusal(f"`{name}`, which is not defined where {definition.__name__} is")
        self.statements.append(source)

    def _source_of(self, definition: Any) -> tuple[str, ast.Module]:
        """`inspect` cannot find a class in a notebook, so its methods show the way."""
        codes = [function.__code__ for function in _functions_of(definition)]
        module = sys.modules.get(definition.__module__)
        places = [("".join(linecache.getlines(code.co_filename)), code.co_firstlineno) for code in codes]
        places += [("".join(linecache.getlines(getattr(module, "__file__", None) or "")), 0)]
        places += [(cell, 0) for cell in reversed(getattr(module, "In", []))]
        for text, line in places:
            with contextlib.suppress(SyntaxError):
                tree, lines = ast.parse(text), text.splitlines()
                for node in reversed([node for node in ast.walk(tree) if isinstance(node, _DEFINITIONS)]):
                    first = min([node.lineno, *(each.lineno for each in node.decorator_list)])
                    if node.name == definition.__name__ and (not line or first <= line <= (node.end_lineno or 0)):
                        source = textwrap.dedent("\n".join(lines[first - 1 : node.end_lineno]))
                        return ast.unparse(node) if source[0].isspace() else source, tree
        raise self._refusal(f"{definition.__name__}, whose source cannot be found")

    def _refusal(self, cause: str) -> UsageError:
        return UsageError(
            f"{self.model} cannot be handed to a worker: it needs {cause}. Or put it in a file, and import it."
        )


def _functions_of(definition: Any) -> Iterator[FunctionType]:
    for member in vars(definition).values() if inspect.isclass(definition) else [definition]:
        function = inspect.unwrap(getattr(member, "fget", member)) if callable(member) or hasattr(member, "fget") else 0
        if isinstance(function, FunctionType) and function.__module__ == definition.__module__:
            yield function


def _scope_of(definition: Any) -> dict[str, Any]:
    """The names that its code can see. A base class or a default may be a local of the function that made it."""
    scope = dict(vars(sys.modules.get(definition.__module__, builtins)))
    enclosing, frames = definition.__qualname__.rpartition(".<locals>.")[0], inspect.stack(0)
    functions = list(_functions_of(definition))
    for function in functions:
        scope |= function.__globals__ if function.__code__.co_filename in linecache.cache else {}
    for frame in reversed([each.frame for each in frames]):
        scope |= frame.f_locals if frame.f_code.co_qualname == enclosing else {}
    for function in functions:
        scope |= inspect.getclosurevars(function).nonlocals
    bases = getattr(definition, "__bases__", ())
    return scope | {base.__name__: base for base in bases if not is_importable(base)}


def _free_names(table: symtable.SymbolTable) -> set[str]:
    own = {each.get_name() for each in table.get_symbols() if each.is_referenced() and each.is_global()}
    return own.union(*map(_free_names, table.get_children()))
