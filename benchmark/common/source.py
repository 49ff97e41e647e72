"""Where a model's code is. A record holds it as text, which is parsed here and nowhere else."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from benchmark.common.paths import relocate

BUILT_IN, MODEL, LAYER, SCRATCH, PRETRAINED, MIXTURE = "built-in", "model", "layer", "scratch", "hf", "mix"
MLP, NORM, OPTIMIZER = "mlp", "norm", "optimizer"
SLOTS = {"mixer": LAYER, "mlp": MLP, "norm": NORM, "optimizer": OPTIMIZER}
"""The parts of a model that a user's can replace, and the prefix that puts each in `transformer`."""
PART_FORMS = tuple(SLOTS.values())
PREFIXES = (*PART_FORMS, SCRATCH, PRETRAINED, MIXTURE)


@dataclass(frozen=True)
class Source:
    """A plug-in is in a `file`, in an installed `module`, or else an entry point."""

    form: str
    name: str  # of a built-in model, a class, an entry point or a mixture; or a transformers type, id or path
    root: str = ""  # the project that holds the file
    file: str = ""  # within the root
    module: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        form, rest = split_prefix(text)
        if form in (SCRATCH, PRETRAINED, MIXTURE):
            return cls(form, rest)
        place, colon, name = rest.rpartition(":")
        if not colon:
            return cls(BUILT_IN, name)
        root, in_file, file = place.partition("/./")
        if in_file:
            return cls(form or MODEL, name, root or "/", file)
        return cls(form or MODEL, name, module=place.partition(":")[2])

    def __str__(self) -> str:
        if not self.is_plug_in:
            return self.typed
        place = f"{self.root}/./{self.file}" if self.file else f"module:{self.module}" if self.module else "entry"
        return f"{self._prefix}{place}:{self.name}"

    @property
    def typed(self) -> str:
        """As a user gives it."""
        place = Path(self.root, self.file) if self.file else self.module
        return f"{self._prefix}{place}:{self.name}" if place else self._prefix + self.name

    @property
    def _prefix(self) -> str:
        return f"{self.form}:" if self.form in PREFIXES else ""

    @property
    def is_built_in(self) -> bool:
        return self.form == BUILT_IN

    @property
    def is_plug_in(self) -> bool:
        return self.form in (MODEL, *PART_FORMS)

    @property
    def path(self) -> Path | None:
        """The user's file or folder, if it was given by its path."""
        if self.file:
            return Path(self.root, self.file)
        return Path(self.name) if self.name.startswith("/") else None

    def relocated(self, old_out: str, out: Path) -> Self:
        if self.file:
            return replace(self, root=relocate(self.root, old_out, out, holding=self.file))
        return replace(self, name=relocate(self.name, old_out, out)) if self.path else self


def split_prefix(text: str) -> tuple[str, str]:
    """One of PREFIXES, or nothing, and the rest."""
    prefix, colon, rest = text.partition(":")
    return (prefix, rest) if colon and prefix in PREFIXES else ("", text)
