"""WikiText-2 and WikiText-103, tokenised or raw, from text files or the Hub's Parquet files."""

import glob
import hashlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmark.datamodules.corpora import page_order, published
from benchmark.datamodules.corpus import Corpus, Document, DocumentBatch, Finding, batched
from benchmark.datamodules.errors import DataError
from benchmark.datamodules.periods import OPEN, Period
from benchmark.datamodules.readers.columns import DATE, ColumnSpec, normalize_name
from benchmark.datamodules.readers.dates import DateReader
from benchmark.datamodules.readers.download import Remote
from benchmark.datamodules.readers.sources import Sources
from benchmark.datamodules.readers.tables import TableFile
from benchmark.datamodules.readers.text import utf8_lines
from benchmark.datamodules.request import SIDES, DataRequest
from benchmark.datamodules.storage.cache import file_digest
from benchmark.datamodules.tokenizers.words import UNKNOWN

_TITLE_COLUMN = ColumnSpec("title", None, ("title", "(article|page)(title|name)?|name", "id"))
_DATE_COLUMNS = (_TITLE_COLUMN, DATE._replace(flag=None))
_TITLE = re.compile(r" ?= ([^=].*) = ?")


def parquet_files(name: str, side: str) -> dict[str, Remote]:
    return {file: remote for file, remote in published.remotes(name).items() if file.startswith(side)}


def articles(lines: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
    """Titles and lines. A title stands between blank lines, which tells it from a formula; no line is lost."""
    title, held = "", list[str]()
    for line in lines:
        held.append(line)
        if len(held) < 2 or line.strip() or (len(held) > 2 and held[-3].strip()):
            continue
        if match := _TITLE.fullmatch(held[-2]):
            if title or any(earlier.strip() for earlier in held[:-2]):
                yield title, held[:-3]
                held = held[-3:]
            title = match[1]
    if held:
        yield title, held


class WikiText(Corpus):
    pretokenized = True
    heldout_words = 230_000
    drops_undated = True

    def __init__(self, request: DataRequest) -> None:
        self.name = request.dataset
        raw, large = self.name.endswith("-raw"), "103" in self.name
        self.min_count = 3 if raw else 1
        self._suffix = "raw" if raw else "tokens"
        self._line_counts = {"train": 1_801_350 if large else 36_718, "valid": 3_760, "test": 4_358}
        self._sides_of_wikitext_2 = ("valid", "test") if large else SIDES
        self._request = request
        self._dates = Path(request.article_dates).expanduser() if request.article_dates else None
        if self._dates and not self._dates.is_file():
            raise DataError(f"--article-dates {self._dates} is not a file: give a table of titles and dates.")
        self.cuts = ("99.5/0.25/0.25" if large else "80/10/10") if self._dates else page_order.CUTS
        sources = Sources(self.name, request.data_dir)
        self._paths = {side: self._find(sources, side) for side in SIDES}

    def _find(self, sources: Sources, side: str) -> list[Path]:
        if text := sources.supplied(f"wiki.{side}.{self._suffix}"):
            return [text]
        wanted = f"wiki.{side}.{self._suffix} (with the other two sides, as text or as the Hub's Parquet files)"
        return [sources.fetch(name, remote, wanted) for name, remote in parquet_files(self.name, side).items()]

    def fingerprint(self, split: str) -> object:
        table = self._dates and [file_digest(self._dates), self._request.date_format, self._request.encoding]
        return [[file_digest(path) for side in SIDES for path in self._paths[side]], table]

    def split_id(self, split: str) -> str:
        return "strict-2" if split == "strict" else split

    def findings(self, split: str) -> dict[str, Finding]:
        return {} if self._dates or split == "standard" else {"time": Finding("inferred", page_order.METHOD)}

    def batches(self, split: str) -> Iterator[DocumentBatch]:
        if self._dates:
            return batched(self._by_table(self._dates))
        return batched(self._by_page_order() if split == "strict" else self.documents())

    def documents(self) -> Iterator[Document]:
        return (document for _, _, document in self._articles())

    def _articles(self) -> Iterator[tuple[str, int, Document]]:
        """Each with its title, and its number in its side."""
        for side in SIDES:
            for number, (title, lines) in enumerate(articles(self._checked_lines(side)), 1):
                # Articles whose titles have lost a word may share what is left.
                name = title if title and UNKNOWN not in title else f"{title} ({side} article {number})".strip()
                yield title, number, Document(name, lines, side=side)

    def _by_table(self, path: Path) -> Iterator[Document]:
        periods, matched = _read_dates(path, self._request), False
        for title, _, document in self._articles():
            period = periods.get(normalize_name(title), OPEN)
            matched |= period != OPEN
            yield Document(document.id, document.lines, *period, document.side)
        if not matched:
            raise DataError(f"No title in {path} is that of an article: write them as in the lines '= Title ='.")

    def _by_page_order(self) -> Iterator[Document]:
        order = page_order.PageOrder()
        for title, number, document in self._articles():
            place = f"{document.side} {number}" if document.side in self._sides_of_wikitext_2 else None
            name, period = order.find(title, place) or (document.id, OPEN)
            yield Document(name, document.lines, *period, document.side)
        self.notes += ("An article with no date has no usable id; one that crosses a cut has two ids that disagree.",)

    def _checked_lines(self, side: str) -> Iterator[str]:
        digest, count = hashlib.sha256(), 0
        paths = self._paths[side]
        parquet = ".parquet" in paths[0].suffixes
        for path in paths:
            for line in _parquet_lines(path) if parquet else utf8_lines(path):
                line = line or " "  # the Hub's files empty a blank line, which the text files give as one space
                digest.update(line.encode() + b"\n")
                count += 1
                yield line
        if parquet and all(map(Remote.matches, parquet_files(self.name, side).values(), paths)):
            return
        if count != self._line_counts[side]:
            self.differences += (f"{side} has {count:,} lines and not {self._line_counts[side]:,}",)
        elif published.CHECKSUMS.get(f"{self.name}/{side}") not in (None, digest.hexdigest()):
            self.differences += (f"{side} has another checksum",)


def _read_dates(path: Path, request: DataRequest) -> dict[str, Period]:
    """A user's dates, by the letters and digits of each title, since WikiText has spaced out their punctuation."""
    rows = []
    for where, cells in TableFile(path, request.encoding, _DATE_COLUMNS).rows():
        title, value = (cells[spec.require(cells, where)] for spec in _DATE_COLUMNS)
        rows.append((where, normalize_name(str(title)), value))
    dates = DateReader(request.date_format, lambda: (value for _, _, value in rows), "give it one, or remove it")
    periods: dict[str, Period] = {}
    for where, title, value in rows:
        earliest, latest = period = dates.read(value, where)
        known = periods.get(title, period)  # a title given twice spans both dates
        periods[title] = min(earliest, known[0]), max(latest, known[1])
    periods.pop("", None)
    return periods


def _parquet_lines(path: Path) -> Iterator[str]:
    import datasets

    try:
        for batch in datasets.IterableDataset.from_parquet(glob.escape(str(path.absolute()))).iter(10_000):
            for row in batch["text"]:
                yield row.removesuffix("\n")
    except (ValueError, KeyError, OSError) as error:
        raise DataError(f"{path} is not a Parquet file of WikiText ({error}): replace it with a true copy.") from error
