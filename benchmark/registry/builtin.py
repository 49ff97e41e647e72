"""Finds the shipped models without importing them: importing Lightning takes seconds."""

import ast
import functools
from dataclasses import dataclass
from pathlib import Path

from benchmark.common.paths import PACKAGE, ROOT
from benchmark.errors import UsageError
from benchmark.registry.source_hash import parse


@dataclass(frozen=True)
class BuiltIn:
    kind: str
    file: Path
    class_name: str
    summary: str

    @property
    def module(self) -> str:
        return ".".join([PACKAGE, *self.file.relative_to(ROOT).with_suffix("").parts])


@functools.cache
def built_ins() -> dict[str, BuiltIn]:
    """Each class with a literal `name` in `models/ngram/`, then at the top of `models/`."""
    found: dict[str, BuiltIn] = {}
    for kind, folder in (("count", ROOT / "models" / "ngram"), ("neural", ROOT / "models")):
        for file in sorted(folder.glob("*.py")):
            classes = [node for node in parse(file.read_bytes()).body if isinstance(node, ast.ClassDef)]
            for node, statement in [(each, statement) for each in classes for statement in each.body]:
                match statement:
                    case ast.Assign(targets=[ast.Name("name")], value=ast.Constant(str(name))):
                        if name in found:
                            raise UsageError(f"{found[name].file} and {file} both define '{name}'. Rename one model.")
                        found[name] = BuiltIn(kind, file, node.name, (ast.get_docstring(node) or "").partition("\n")[0])
    return dict(sorted(found.items(), key=lambda item: (item[1].kind, item[0])))
