"""A user's own corpus: a table, a text file, or a folder of either, in one piece or in three."""

import re
from collections.abc import Iterator
from datetime import date
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from benchmark.common.text import TextFile
from benchmark.datamodules.corpora import DATASETS, news_docs
from benchmark.datamodules.corpus import MAX_DOCUMENT_BYTES, Corpus, Document, Finding
from benchmark.datamodules.errors import DataError
from benchmark.datamodules.periods import OPEN, Period, period_of
from benchmark.datamodules.readers.columns import NONE
from benchmark.datamodules.readers.rows import ROWS_AS_ARTICLES, RowReader, clean_lines
from benchmark.datamodules.readers.tables import TABLE_SUFFIXES, Row, TableFile, without_compression
from benchmark.datamodules.request import SIDES, DataRequest
from benchmark.datamodules.splitting.cuts import parse_cuts
from benchmark.datamodules.storage.cache import file_digest

TEXT_SUFFIXES = (".txt", ".text", ".md", ".rst", ".tokens", ".raw", "")
SIDE_NAMES = {"train": "train|training", "valid": "valid|validation|val|dev", "test": "test|testing"}
_GENERIC_NAMES = ("articles", "corpus", "data", "dataset", "documents", "text", "texts")
_DATE_IN_PATH = re.compile(r"(?<!\d)([12]\d{3})([-_./]?)(0[1-9]|1[0-2])\2([0-3]\d)(?!\d)")


class File(NamedTuple):
    path: Path
    side: str | None
    article: str | None  # its id, if the whole file is one article


class LocalCorpus(Corpus):
    def __init__(self, request: DataRequest) -> None:
        parse_cuts(request.cuts)
        root = Path(request.dataset).expanduser()
        self.name, self.cuts, self._request = _display_name(root.absolute()), request.cuts, request
        if not root.is_dir() and not root.is_file():
            raise DataError(f"{root} is not a regular file, and a corpus is read more than once: save it to a file.")
        self._files = self._list(root) if root.is_dir() else [File(root, None, None)]
        self._rows = RowReader(request, self._all_rows)
        # Lines of plain text follow one another; rows and files come in any order.
        self.keeps_order = all(not file.article and not _is_table(file.path) for file in self._files)
        self._unnamed_text = False

    def _list(self, root: Path) -> list[File]:
        entries = [path for path in sorted(root.iterdir()) if _wanted(path.relative_to(root), path.is_dir())]
        sides = {path: side for path in entries if (side := _side_of(path))}
        found = set(sides.values())
        plainly_named = all(_side_of(path, exact=True) for path in sides)
        if len(found) < 2 or not (plainly_named or 2 * len(sides) > len(entries)):
            return self._walk(root, None)
        if missing := [side for side in SIDES if side not in found]:
            raise DataError(
                f"{root} has {' and '.join(sorted(found, key=SIDES.index))} files but no {missing[0]} file: "
                "add it, or put all the text in one file to have it cut."
            )
        if others := [path.name for path in entries if path not in sides]:
            self.notes += (f"Not read, being neither train, valid nor test: {', '.join(others[:5])}.",)
        return [
            file
            for path, side in sides.items()
            for file in (self._walk(path, side) if path.is_dir() else [File(path, side, None)])
        ]

    def _walk(self, folder: Path, side: str | None) -> list[File]:
        everything = [path for path in sorted(folder.rglob("*")) if path.is_file()]
        paths = [path for path in everything if _wanted(path.relative_to(folder))]
        if not paths:
            suffixes = ", ".join(filter(None, TABLE_SUFFIXES + TEXT_SUFFIXES))
            raise DataError(f"{folder} holds no corpus files: they end in {suffixes}, with or without .gz.")
        tables = [path for path in paths if _is_table(path)]
        if tables and len(tables) < len(paths):
            text = next(path for path in paths if not _is_table(path))
            raise DataError(f"{folder} mixes tables ({tables[0].name}) and text ({text.name}): give one kind alone.")
        if skipped := sorted(
            path.name for path in set(everything) - set(paths) if not _hidden(path.relative_to(folder))
        ):
            self.notes += (f"{len(skipped):,} of the files were not read, such as {', '.join(skipped[:3])}.",)
        if tables or len(paths) == 1:
            return [File(path, side, None) for path in paths]
        return [File(path, side, without_compression(path).relative_to(folder).as_posix()) for path in paths]

    def fingerprint(self, split: str) -> object:
        request = self._request
        options = [request.text_column, request.date_column, request.id_column, request.date_format, request.encoding]
        return [[(file.path.name, file.side, file.article, file_digest(file.path)) for file in self._files], options]

    def findings(self, split: str) -> dict[str, Finding]:
        return {"articles": ROWS_AS_ARTICLES} if self._rows.lacked_ids and not self._unnamed_text else {}

    def _table(self, file: File) -> TableFile | None:
        if file.article or news_docs.is_news_docs(file.path):
            return None
        table = TableFile(file.path, self._request.encoding, self._rows.specs)
        named = self._request.text_column or _is_table(file.path)
        return table if named or not table.text or table.has_header() else None

    def _all_rows(self) -> Iterator[Row]:
        return (row for file in self._files if (table := self._table(file)) for row in table.rows())

    def documents(self) -> Iterator[Document]:
        yield from news_docs.documents([(f.path, f.side) for f in self._files if news_docs.is_news_docs(f.path)])
        for file in self._files:
            if table := self._table(file):
                self._note_encoding(table.text)
                yield from self._rows.documents(table.rows(), file.side)
            elif not news_docs.is_news_docs(file.path):
                text = TextFile(file.path, self._request.encoding)
                self._note_encoding(text)
                yield from [self._article(file, text)] if file.article else self._passages(text, file.side)
        self.notes += tuple(self._rows.notes)

    def _note_encoding(self, text: TextFile | None) -> None:
        note = "Text that is not UTF-8 was read as Windows-1252: if that is wrong, name the --encoding."
        if text and not self._request.encoding and text.encoding == "cp1252" and note not in self.notes:
            self.notes += (note,)

    @cached_property
    def _dated_by_name(self) -> bool:
        if (self._request.date_column or "").casefold() == NONE:
            return False
        undated = [file for file in self._files if file.article and _date_in(file.article) == OPEN]
        dated = [file for file in self._files if file.article and _date_in(file.article) != OPEN]
        if dated and undated:
            raise DataError(
                f"{undated[0].path} has no date in its name, as {dated[0].path.name} has: "
                "add one (2020-03-31), or pass --date-column none."
            )
        return bool(dated)

    def _article(self, file: File, text: TextFile) -> Document:
        lines, size = [], 0
        for line in text.lines():
            lines.append(line)
            if (size := size + len(line)) > MAX_DOCUMENT_BYTES:
                raise DataError(f"{file.path} is over {MAX_DOCUMENT_BYTES >> 20} MB: divide it into articles.")
        name = None if (self._request.id_column or "").casefold() == NONE else file.article
        period = _date_in(file.article or "") if self._dated_by_name else OPEN
        return Document(name, clean_lines("".join(lines)), *period, file.side)

    def _passages(self, text: TextFile, side: str | None) -> Iterator[Document]:
        """Blank lines divide a text file into documents; where it has none, each line is one."""
        self._unnamed_text = True

        def blocks() -> Iterator[Iterator[str]]:
            return (lines for blank, lines in groupby(text.lines(), str.isspace) if not blank)

        divided = any(number for number, _ in enumerate(blocks()))
        for passage in map("".join, blocks()) if divided else text.lines():
            if lines := clean_lines(passage):
                yield Document(None, lines, side=side)


def _is_table(path: Path) -> bool:
    return without_compression(path).suffix.lower() in TABLE_SUFFIXES or news_docs.is_news_docs(path)


def _hidden(relative: Path) -> bool:
    return any(part.startswith((".", "__MACOSX", "~$")) for part in relative.parts)


def _wanted(relative: Path, is_folder: bool = False) -> bool:
    about = re.fullmatch(r"readme|licen[cs]e|copying|dataset_(infos?|dict)", relative.name.split(".")[0].lower())
    suffix = without_compression(relative).suffix.lower()
    readable = is_folder or suffix in TEXT_SUFFIXES or _is_table(relative) or _side_of(relative) is not None
    return readable and not about and not _hidden(relative)


def _side_of(path: Path, exact: bool = False) -> str | None:
    """train.csv and, unless exact, wiki.train.tokens, news.train and train-00001-of-00002.parquet."""
    name = without_compression(path)
    stem = (name.stem if name.suffix.lower() in TABLE_SUFFIXES + TEXT_SUFFIXES else name.name).lower()
    for side, spellings in SIDE_NAMES.items():
        loose = rf"(.*[._ -])?({spellings})([._ -]?(\d+(-of-\d+)?(-[0-9a-f]+)?|set|data|split))?"
        if re.fullmatch(spellings if exact else loose, stem):
            return side
    return None


def _date_in(name: str) -> Period:
    try:
        match = _DATE_IN_PATH.search(name)
        return period_of(date(int(match[1]), int(match[3]), int(match[4]))) if match else OPEN
    except ValueError:
        raise DataError(f"The name {name} holds an impossible date: mend it, or pass --date-column none.") from None


def _display_name(path: Path) -> str:
    path = path if path.name not in ("", "..") else path.resolve()
    name = path.name if path.is_dir() else without_compression(path).stem
    if name.lower() in _GENERIC_NAMES and path.parent.name:
        name = f"{path.parent.name}-{name}"
    return f"own-{name}" if name in DATASETS else name or "corpus"
