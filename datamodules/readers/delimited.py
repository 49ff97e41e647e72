"""Reads the rows of CSV and TSV, whatever the separator and the quoting."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from benchmark.common.text import TextFile
from benchmark.datamodules.corpus import MAX_DOCUMENT_BYTES
from benchmark.datamodules.errors import DataError
from benchmark.datamodules.readers.columns import HEADER_WITHIN, ColumnSpec, Header, Row, find_header

SEPARATORS = ",\t;|"


class DelimitedFile:
    def __init__(self, file: TextFile, specs: Sequence[ColumnSpec], within: int = HEADER_WITHIN) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_DOCUMENT_BYTES))
        self._file = file
        top = [line[:100_000] for line in islice(file.lines(), within)]
        declared = re.fullmatch(r'"*sep=([^"\n])["\n]*', top[0], re.IGNORECASE) if top else None
        headers: dict[str, Header] = {}
        for separator in declared[1] if declared else SEPARATORS:
            rows = (next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in top)
            headers[separator] = find_header(rows, specs)
        self.separator = max(headers, key=lambda separator: (headers[separator].rank, separator))
        self.header = headers[self.separator]

    def rows(self, check_joined: bool = True) -> Iterator[Row]:
        if not self.header.names:
            return
        self.header.check(f"{self._file.name}, line {self.header.number}")
        reader, width, line = self._reader(self._is_quoted()), len(self.header.names), 1
        try:
            for cells in reader:
                first, line = line, reader.line_num + 1
                where = f"{self._file.name}, line {first}"
                if reader.line_num <= self.header.number:
                    continue
                if any(cell.strip() for cell in cells[width:]):
                    raise DataError(
                        f"{where}, has {len(cells)} cells and the header {width}: "
                        f"put quotation marks around a cell that holds {self.separator!r}."
                    )
                if check_joined and reader.line_num > first and _rows_ran_together(cells, self.separator):
                    raise DataError(
                        f"{where}: a quotation mark joins the rows up to line {reader.line_num} into one. Close it, "
                        "or double it if it is text. If that is one row, pass --allow rows."
                    )
                if row := self.header.row(cells):
                    yield where, row
        except csv.Error as error:
            raise DataError(
                f"{self._file.name}, line {line}, cannot be read ({error}): close its quotation marks, "
                f"double those inside a cell, and keep a cell under {MAX_DOCUMENT_BYTES >> 20} MB."
            ) from None

    def _reader(self, quoted: bool) -> Any:
        quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
        lines = self._file.lines()
        return csv.reader(lines, delimiter=self.separator, quoting=quoting, skipinitialspace=quoted, strict=True)

    def _is_quoted(self) -> bool:
        """Tab-separated files are often written with no quoting, and then a quotation mark is plain text."""
        if self.separator == ",":
            return True
        width = len(self.header.names)
        widths = [len(cells) for cells in islice(self._reader(quoted=False), self.header.number, None)]
        if max(widths, default=0) > width:
            return True
        reader, start = self._reader(quoted=True), 0
        joined: list[int] = []  # the widths of the lines that quoting would join
        try:
            for _ in reader:
                end = max(0, reader.line_num - self.header.number)
                if end - start > 1:
                    joined += filter(None, widths[start:end])
                start = end
        except csv.Error:
            return widths.count(width) < 0.8 * sum(map(bool, widths))
        # Of the lines of a true multi-line row, at most one has all its cells.
        return 2 * joined.count(width) <= len(joined)


def _rows_ran_together(cells: list[str], separator: str) -> bool:
    """Whether each line of a multi-line row has the form of a row: ids or dates like the row's own, in their column."""
    column = next((index for index, cell in enumerate(cells) if "\n" in cell), None)
    if column is None or separator not in cells[column]:
        return False
    gap = f'"?{re.escape(separator)}"?'
    forms = [
        re.sub(r"\d+", r"\\d+", re.escape(cell)) if re.search(r"\d", cell) else f"[^{re.escape(separator)}]*"
        for cell in cells
    ]
    if re.search(r"\d", "".join(cells[:column])):
        # "1,000 people" and "1987, he said" are prose.
        pattern = '"?' + gap.join(forms[:column]) + gap + r"(?![\s\d]).*"
    elif re.search(r"\d", "".join(cells[column + 1 :])):
        pattern = r".*\D" + gap + gap.join(forms[column + 1 :]) + '"?'
    else:
        return False
    lines = [line for line in separator.join(cells).split("\n") if line.strip()]
    return len(lines) > 1 and all(re.fullmatch(pattern, line) for line in (lines[1:] if column else lines))
