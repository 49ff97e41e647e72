"""WikiText-2 and WikiText-103, tokenised or raw, from text files or the Hub's Parquet files."""

import csv
import glob
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmark.datamodules.corpora import page_order
from benchmark.datamodules.corpus import Corpus, Document, DocumentBatch, Finding, batched
from benchmark.datamodules.errors import DataError
from benchmark.datamodules.periods import OPEN
from benchmark.datamodules.readers.download import Remote
from benchmark.datamodules.readers.sources import Sources
from benchmark.datamodules.readers.text import utf8_lines
from benchmark.datamodules.request import SIDES, DataRequest
from benchmark.datamodules.storage.cache import file_digest
from benchmark.datamodules.tokenizers.tokenizer import UNKNOWN

_REVISION = "b08601e04326c79dfdd32d625aee71d232d685c3"
_TEXT_SHA256 = {
    ("wikitext-2", "train"): "9e9fa1ad55b1c2c95b08e37dd8e653f638fac2c6de904b79e813611eefbc985f",
    ("wikitext-2", "valid"): "f0737ed31fc1329026e95cb8b98e19c2a182c39c240ab909dc31abf2f8af58e8",
    ("wikitext-2", "test"): "d790b833ef8cf03a90db7bf1271b7520b83c45ce07ba3c1a9699df81e239eca0",
    ("wikitext-2-raw", "valid"): "4cd0f6876d07a413aa911261ff6d363c72d757d47f0fdd6015702014c89cb9c7",
    ("wikitext-2-raw", "test"): "173c87a53759e0201f33e0ccf978e510c2042d7f2cb78229d9a50d79b9e7dd08",
}
_TITLE = re.compile(r" ?= ([^=].*) = ?")


def parquet_files(name: str, side: str) -> dict[str, Remote]:
    endpoint = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    base = f"{endpoint}/datasets/Salesforce/wikitext/resolve/{_REVISION}"
    with Path(__file__).with_name("wikitext-parquet.tsv").open(encoding="ascii", newline="") as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["file"].startswith(f"{name}-v1/{side}")]
    return {
        row["file"].split("/")[1]: Remote(f"{base}/{row['file']}", int(row["bytes"]), row["sha256"]) for row in rows
    }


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
        from benchmark.datamodules.corpora.article_dates import ArticleDates

        table = ArticleDates(path, self._request)
        for title, _, document in self._articles():
            yield Document(document.id, document.lines, *table.find(title), document.side)
        table.require_matches()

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
        if parquet:
            published = [remote.checksum for remote in parquet_files(self.name, side).values()]
            if published == [file_digest(path) for path in paths]:
                return
        if count != self._line_counts[side]:
            self.differences += (f"{side} has {count:,} lines and not {self._line_counts[side]:,}",)
        elif _TEXT_SHA256.get((self.name, side), digest.hexdigest()) != digest.hexdigest():
            self.differences += (f"{side} has another checksum",)


def _parquet_lines(path: Path) -> Iterator[str]:
    import datasets

    try:
        for batch in datasets.IterableDataset.from_parquet(glob.escape(str(path.absolute()))).iter(10_000):
            for row in batch["text"]:
                yield row.removesuffix("\n")
    except (ValueError, KeyError, OSError) as error:
        raise DataError(f"{path} is not a Parquet file of WikiText ({error}): replace it with a true copy.") from error
