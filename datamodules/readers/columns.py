"""Finds the text, date and id columns of a user's table by their names."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from benchmark.datamodules.errors import DataError

NONE = "none"


def normalize_name(name: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


class ColumnSpec(NamedTuple):
    """A column to look for. `names` are patterns, best first; `chosen` is the name that the user gave."""

    kind: str
    flag: str | None
    names: tuple[str, ...]
    chosen: str | None = None

    def candidates(self, columns: Iterable[str]) -> list[str]:
        columns = list(columns)
        if self.chosen in columns:
            return [self.chosen]
        if self.chosen and self.chosen.casefold() == NONE:
            return []
        for tier in [re.escape(normalize_name(self.chosen))] if self.chosen else self.names:
            for nested in (False, True):
                names = [name.rsplit(".", 1)[-1] if nested else name for name in columns]
                if found := [
                    c for c, name in zip(columns, names, strict=True) if re.fullmatch(tier, normalize_name(name))
                ]:
                    return found
        return []

    def find(self, columns: Iterable[str], where: str, required: bool = False) -> str | None:
        columns = list(columns)
        found = self.candidates(columns)
        if len(found) == 1:
            return found[0]
        remedy = f"name the right one with {self.flag}" if self.flag else f"call the right one {self.kind!r}"
        if found:
            raise DataError(f"{where}: the {self.kind} could be {' or '.join(map(repr, found))}: {remedy}.")
        if required or (self.chosen and self.chosen.casefold() != NONE):
            wanted = f"column {self.chosen!r}" if self.chosen else f"{self.kind} column"
            present = ", ".join(repr(name[:40]) for name in columns[:20])
            raise DataError(f"{where} has no {wanted} among {present}: {remedy}.")
        return None


TEXT = ColumnSpec(
    "text",
    "--text-column",
    (
        "text",
        "(article|full|body|raw|main|doc|document|story)(text|body|content)|contents?|body",
        "article|document|story|message|sentence|transcript|speech|review|texte|texto|inhalt",
    ),
)
DATE = ColumnSpec(
    "date",
    "--date-column",
    (
        "date",
        "(pub|publish|published|publication)(date|time|at|on)|published|datepublish(ed)?",
        "(datetime|timestamp|date)(utc)?|created(at|on|utc|date)?|posted(at|on)?|datum|fecha",
        ".*(?<!candi)(?<!man)(?<!vali)date|date(?!line).*",
        "time|year",
    ),
)
ID = ColumnSpec("id", "--id-column", ("(article|doc|document|story)id", "id", "uid|uuid|guid", "url", "link"))
