"""Turns the rows of a user's tables into documents."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from benchmark.datamodules.corpus import Document, Finding
from benchmark.datamodules.errors import DataError
from benchmark.datamodules.periods import OPEN
from benchmark.datamodules.readers.columns import DATE, ID, TEXT, normalize_name
from benchmark.datamodules.readers.dates import DateReader
from benchmark.datamodules.readers.tables import Row
from benchmark.datamodules.request import DataRequest

ROWS_AS_ARTICLES = Finding("inferred", "There is no id column, so each row is taken to be a whole article.")


def clean_lines(text: str) -> list[str]:
    """The lines without NULs, blank lines and trailing spaces, so that how a text was saved changes no token."""
    if not text.isascii():
        text = re.sub("[\ud800-\udfff]", "\ufffd", text)
    return [line.rstrip() for line in text.replace("\0", "").strip().replace("\r", "\n").split("\n") if line.strip()]


class RowReader:
    """`all_rows` reads the corpus again, which is needed only to tell day-first dates from month-first."""

    def __init__(self, request: DataRequest, all_rows: Callable[[], Iterable[Row]]) -> None:
        self.specs = (
            TEXT._replace(chosen=request.text_column),
            DATE._replace(chosen=request.date_column),
            ID._replace(chosen=request.id_column),
        )
        self._columns: dict[tuple[str, ...], tuple[str | None, ...]] = {}
        self._dates = DateReader(request.date_format, lambda: self._date_values(all_rows()))
        self.lacked_ids = False
        self.notes: dict[str, None] = {}

    def _find(self, where: str, cells: dict[str, Any]) -> tuple[str | None, ...]:
        names = tuple(cells)
        if names not in self._columns:
            if len(self._columns) > 10_000:
                self._columns.clear()
            self._columns[names] = tuple(spec.find(names, where, required=spec.kind == "text") for spec in self.specs)
        return self._columns[names]

    def _date_values(self, rows: Iterable[Row]) -> Iterator[Any]:
        return (cells[column] for where, cells in rows if cells and (column := self._find(where, cells)[1]))

    def documents(self, rows: Iterable[Row], side: str | None) -> Iterator[Document]:
        first: tuple[str, tuple[str | None, ...]] | None = None
        for where, cells in rows:
            if all(value is None or value == "" for value in cells.values()):
                continue
            text_column, date_column, id_column = columns = self._find(where, cells)
            lines = clean_lines(_text(cells[text_column or ""], where))
            if not lines:
                yield Document(_id(cells[id_column]) if id_column else None, [], side=side)
                continue
            if first is None:
                first = where, columns
                self._note_columns(columns, cells)
            elif columns != first[1]:
                self._require_same(first, (where, columns))
            name = _id(cells[id_column]) if id_column else None
            if id_column and name is None:
                raise DataError(f"{where}, has no {id_column}: give it one, or pass --id-column none.")
            self.lacked_ids |= name is None
            yield Document(name, lines, *(self._dates.read(cells[date_column], where) if date_column else OPEN), side)

    def _note_columns(self, columns: tuple[str | None, ...], cells: dict[str, Any]) -> None:
        specs = list(zip(self.specs, columns, strict=True))
        if any(column and normalize_name(column) != spec.kind for spec, column in specs):
            self.notes["Columns: " + ", ".join(f"{spec.kind} is {name!r}" for spec, name in specs if name) + "."] = None
        if not columns[1] and not self.specs[1].chosen:
            for name, value in cells.items():
                if name != columns[0] and re.match(r"\d{4}[-/]\d\d[-/]\d\d|\d\d?[-/.]\d\d?[-/.]\d{4}", str(value)):
                    self.notes[f"No dates were used, but {name!r} seems to hold some: see --date-column."] = None

    def _require_same(self, *rows: tuple[str, tuple[str | None, ...]]) -> None:
        for number, spec in enumerate(self.specs):
            (lacking, one), (having, other) = sorted(
                ((where, columns[number] or "") for where, columns in rows), key=lambda row: bool(row[1])
            )
            if normalize_name(one) != normalize_name(other):
                raise DataError(
                    f"{lacking}, has no {spec.kind} in {other!r}, as {having}, has: "
                    f"give every row the same fields, or choose with {spec.flag}."
                )


def _text(value: Any, where: str) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, list) and all(isinstance(line, str) for line in value):
        return "\n".join(value)
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise DataError(f"{where}: the text is {type(value).__name__} and not a string. Check --text-column.")
    return str(value)


def _id(value: Any) -> str | None:
    """7, 7.0 and "7" are one id."""
    if isinstance(value, float):
        value = None if math.isnan(value) else int(value) if value.is_integer() else value
    name = "" if value is None else str(value).strip()
    return re.sub(r"^(\d+)\.0$", r"\1", name) or None
