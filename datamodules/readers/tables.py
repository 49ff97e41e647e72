"""Reads the rows of a JSON Lines, JSON, CSV, TSV or Parquet file, as people really save them."""

import csv
import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from benchmark.common.text import COMPRESSED_SUFFIXES, TextFile, open_bytes
from benchmark.datamodules.corpus import MAX_DOCUMENT_BYTES
from benchmark.datamodules.errors import DataError
from benchmark.datamodules.readers.columns import ColumnSpec, normalize_name

TABLE_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".tab", ".psv", ".parquet", ".pq")
SEPARATORS = ",\t;|"
MAX_JSON_BYTES = 500 << 20
_HEADER_WITHIN = 50  # rows
_COMMENT_PREFIXES = ("//", "#", "```")  # lines around JSON that are not data

Row = tuple[str, dict[str, Any]]  # its file and line, for messages, and its cells


def without_compression(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in COMPRESSED_SUFFIXES else path


class TableFile:
    """`specs` are the columns to look for, the required one first. The row that names most is the header."""

    def __init__(self, path: Path, encoding: str | None, specs: Sequence[ColumnSpec]) -> None:
        self.path, self._specs = path, specs
        with open_bytes(path) as file:
            self.text = None if file.read(4) == b"PAR1" else TextFile(path, encoding)
        if self.text and without_compression(path).suffix.lower() in (".parquet", ".pq"):
            raise DataError(f"{path} is not a Parquet file: copy it again, or give it the suffix of its format.")

    def rows(self) -> Iterator[Row]:
        if not self.text:
            return self._parquet_rows()
        return self._json_rows() if self._is_json() else self._delimited_rows()

    def has_header(self) -> bool:
        """Whether a file that is named as plain text is a table after all."""
        if self._is_json():
            return True
        separator, _, header = self._header
        known = sum(bool(spec.candidates(header)) for spec in self._specs)
        return bool(self._specs[0].candidates(header)) and known > 1 and separator in SEPARATORS

    def _lines(self) -> Iterator[str]:
        return self.text.lines() if self.text else iter(())

    def _is_json(self) -> bool:
        start = "".join("".join(line[:200] for line in islice(self._lines(), _HEADER_WITHIN)).split())
        named = without_compression(self.path).suffix.lower() in (".jsonl", ".ndjson", ".json")
        return start.startswith(('{"', '[{"')) or named

    def _parquet_rows(self) -> Iterator[Row]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        try:
            with open_bytes(self.path) as file:
                batches = pq.ParquetFile(file).iter_batches(512)
                for number, cells in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
                    yield f"{self.path}, row {number}", flattened(cells)
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"{self.path} is a damaged Parquet file ({error}): copy it again.") from error

    def _json_rows(self) -> Iterator[Row]:
        first = True
        for number, line in enumerate(self._lines(), 1):
            if not (line := line.strip(" \t\n\0")) or line.startswith(_COMMENT_PREFIXES):
                continue
            where = f"{self.path}, line {number}"
            try:
                record = json.loads(line.removesuffix(","), strict=False)
            except (ValueError, RecursionError) as error:
                if first and line.startswith(("{", "[")):
                    yield from self._whole_json_rows()
                    return
                raise DataError(f"{where}, is not JSON ({getattr(error, 'msg', error)}): mend or remove it.") from None
            first = False
            yield from self._records(record, where)

    def _whole_json_rows(self) -> Iterator[Row]:
        """An array, or objects that are spread over several lines."""
        lines, size = [], 0
        for line in self._lines():
            lines.append("\n" if line.startswith(_COMMENT_PREFIXES) else line)
            if (size := size + len(line)) > MAX_JSON_BYTES:
                raise DataError(f"{self.path} is over {MAX_JSON_BYTES >> 20} MB of JSON: write one object a line.")
        text, decoder = "".join(lines), json.JSONDecoder(strict=False)
        position, number, counted = 0, 1, 0
        while space := json.decoder.WHITESPACE.match(text, position):  # type: ignore[attr-defined]
            if (start := space.end()) == len(text):
                return
            number, counted = number + text.count("\n", counted, start), start
            try:
                record, position = decoder.raw_decode(text, start)
            except (ValueError, RecursionError) as error:
                where = f"{self.path}, line {getattr(error, 'lineno', number)}"
                raise DataError(f"{where}, is not JSON ({getattr(error, 'msg', error)}): mend it.") from None
            yield from self._records(record, f"{self.path}, line {number}")

    def _records(self, value: Any, where: str) -> Iterator[Row]:
        if isinstance(value, dict):
            cells = flattened(value)
            lists = [cell for cell in cells.values() if isinstance(cell, list) and cell and isinstance(cell[0], dict)]
            if len(lists) != 1 or self._specs[0].candidates(name for name in cells if cells[name] is not lists[0]):
                yield where, cells
                return
            value = lists[0]  # {"articles": [...]}
        for number, item in enumerate(value if isinstance(value, list) else [value], 1):
            if not isinstance(item, dict):
                raise DataError(f'{where}, is not a JSON object: write each article as {{"text": ...}}.')
            yield f"{where}, item {number}", flattened(item)

    def _cells(self, separator: str, quoted: bool, strict: bool = True) -> Any:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_DOCUMENT_BYTES))
        return csv.reader(
            self._lines(),
            delimiter=separator,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            skipinitialspace=quoted,
            strict=strict,
        )

    @cached_property
    def _header(self) -> tuple[str, int, list[str]]:
        """The separator, and the number and cells of the first row that names most of the columns sought."""
        top = [line[:100_000] for line in islice(self._lines(), _HEADER_WITHIN)]
        declared = top[0].strip('"\n')[4:] if top and top[0].lstrip('"').lower().startswith("sep=") else ""
        separators = declared if len(declared) == 1 else SEPARATORS
        best: tuple[tuple[int, ...], str, int, list[str]] = ((), ",", 0, [])
        for separator in separators:
            for number, line in enumerate(top, 1):
                cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
                if any(cells):
                    found = [bool(spec.candidates(filter(None, cells))) for spec in self._specs]
                    # The first line of a table outranks one deep in it that happens to hold a column's name.
                    rank = (sum(found), found[0], sum(map(bool, cells)) > 1, -number, len(cells))
                    best = max(best, (rank, separator, number, cells))
        return best[1:]

    def _is_quoted(self, separator: str, header_line: int, width: int) -> bool:
        """Tab-separated files are often written with no quoting, and then a quotation mark is plain text."""
        if separator == ",":
            return True
        plain_rows = 0
        for cells in islice(self._cells(separator, quoted=False), header_line, None):
            if cells and len(cells) != width:
                return True
            plain_rows += bool(cells)
        reader = self._cells(separator, quoted=True)
        try:
            return plain_rows == sum(bool(cells) and reader.line_num > header_line for cells in reader)
        except csv.Error:
            return False

    def _delimited_rows(self) -> Iterator[Row]:
        separator, header_line, header = self._header
        if not header:
            return
        self._specs[0].find(filter(None, header), f"{self.path}, line {header_line}", required=True)
        for spec in self._specs[1:]:
            spec.find(filter(None, header), str(self.path))
        reader = self._cells(separator, self._is_quoted(separator, header_line, len(header)))
        repeated_header = [normalize_name(name) for name in header]
        line = 1
        try:
            for cells in reader:
                where, line = f"{self.path}, line {line}", reader.line_num + 1
                if reader.line_num <= header_line or not any(cell.strip() for cell in cells):
                    continue
                if any(cell.strip() for cell in cells[len(header) :]):
                    raise DataError(
                        f"{where}, has {len(cells)} cells and the header {len(header)}: "
                        f"put quotation marks around a cell that holds {separator!r}."
                    )
                if [normalize_name(cell[:200]) for cell in cells] != repeated_header:
                    padded = cells + [""] * len(header)
                    yield where, {name: cell for name, cell in zip(header, padded, strict=False) if name}
        except csv.Error as error:
            raise DataError(
                f"{self.path}, line {line}, cannot be read ({error}): close its quotation marks, "
                f"double those inside a cell, and keep a cell under {MAX_DOCUMENT_BYTES >> 20} MB."
            ) from None


def flattened(cells: dict[str, Any]) -> dict[str, Any]:
    """Fields of a nested object get dotted names, such as meta.date."""
    flat: dict[str, Any] = {}
    for name, value in cells.items():
        if isinstance(value, dict):
            flat |= {f"{name}.{inner}": cell for inner, cell in flattened(value).items()}
        else:
            flat[name] = value
    return flat
