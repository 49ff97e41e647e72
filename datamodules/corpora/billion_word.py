"""The One Billion Word Benchmark, and its sentences dated by the WMT11 News Crawl files they were drawn from."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from benchmark.datamodules.corpus import Corpus, DocumentBatch, Finding
from benchmark.datamodules.errors import DatasetUnavailable
from benchmark.datamodules.periods import OPEN, year_period
from benchmark.datamodules.readers.download import Remote
from benchmark.datamodules.readers.sources import Sources
from benchmark.datamodules.readers.text import decoded, line_blocks
from benchmark.datamodules.request import SIDES, DataRequest
from benchmark.datamodules.storage.cache import file_digest, say

_STEM = "1-billion-word-language-modeling-benchmark-r13output"
ARCHIVE = Remote(
    f"https://www.statmt.org/lm-benchmark/{_STEM}.tar.gz",
    1_792_209_805,
    "01ba60381110baf7f189dfd2b8374de371e8c9a340835793f190bdae9e90a34e",
)
YEAR_ARCHIVE = Remote(
    "http://statmt.org/wmt11/training-monolingual.tgz", 10_582_262_657, "cad1cb504001e7bab87d39f3cddaab43"
)
HELDOUT = [f"heldout-monolingual.tokenized.shuffled/news.en.heldout-{shard:05}-of-00050" for shard in range(50)]
TRAINING = [f"training-monolingual.tokenized.shuffled/news.en-{shard:05}-of-00100" for shard in range(1, 100)]
YEAR_FILES = {year: f"training-monolingual/news.{year}.en.shuffled" for year in range(2007, 2012)}
_YEAR_MD5 = {
    2007: "b7d3968e247b46381c6769dec720390e",
    2008: "1a830e457622c9289764573a6a358407",
    2009: "3e6ccfca472e76372ac797fddb37081e",
    2010: "234a50914d87158754815a0bd86d7b9d",
    2011: "f71c2d7b5b4339571e1db44648f877b6",
}
_TRAINING_LINES = 30_301_028
_ASCII_MARKS = bytes(byte for byte in range(128) if not chr(byte).isalnum() and byte != 10)
_OTHER_MARKS = re.compile(r"[^\w\n]+")


def sentence_keys(block: bytes) -> np.ndarray:
    """A hash of each line's letters and digits, which tokenising leaves alone. 0 for none. Valid in this process."""
    lines = block.translate(None, _ASCII_MARKS).split(b"\n")[:-1]
    bare = (line if line.isascii() else _OTHER_MARKS.sub("", line.decode(errors="ignore")).encode() for line in lines)
    return np.fromiter(map(hash, bare), np.int64, len(lines))


class SentenceYears:
    """For each released sentence, the first year whose file holds it."""

    def __init__(self, released: Iterable[bytes], crawl: Iterable[tuple[int, bytes]]) -> None:
        self._keys = np.sort(np.concatenate([np.zeros(1, np.int64), *map(sentence_keys, released)]))
        self._years = np.zeros(len(self._keys), np.int16)
        for year, block in crawl:
            keys = np.sort(sentence_keys(block))
            slots = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
            self._years[slots[(self._keys[slots] == keys) & (keys != 0) & (self._years[slots] == 0)]] = year

    def periods(self, block: bytes) -> np.ndarray:
        years = self._years[np.searchsorted(self._keys, sentence_keys(block))]
        periods = np.tile(OPEN, (len(years), 1))
        for year in YEAR_FILES:
            periods[years == year] = year_period(year)
        return periods


class BillionWord(Corpus):
    pretokenized = True
    cuts = "2010,2011"
    heldout_words = 160_000
    drops_undated = True

    def __init__(self, request: DataRequest) -> None:
        self.name = request.dataset
        self._small = self.name.endswith("-small")
        self._sources = Sources("billion-word", request.data_dir)
        train = HELDOUT[2:] if self._small else TRAINING
        self._sides = dict.fromkeys(train, "train") | {HELDOUT[1]: "valid", HELDOUT[0]: "test"}
        self._shards = self._gather(list(self._sides), ARCHIVE)

    def _find(self, name: str) -> Path | None:
        return self._sources.supplied(name, f"{_STEM}/{name}") or self._sources.downloaded(name)

    def _gather(self, names: list[str], archive: Remote) -> dict[str, Path]:
        found = {name: path for name in names if (path := self._find(name))}
        if missing := [name for name in names if name not in found]:
            others = f" and {len(missing) - 1} more like it" if len(missing) > 1 else ""
            wanted = f"{missing[0]}{others}, or their archive {archive.url} ({archive.size / 1e9:.1f} GB),"
            self._sources.unpack(archive, missing, wanted)
            return self._gather(names, archive)
        return found

    @cached_property
    def _year_files(self) -> dict[str, Path]:
        return self._gather(list(YEAR_FILES.values()), YEAR_ARCHIVE)

    def strict_obstacle(self, may_fetch: bool) -> str | None:
        if all(self._find(name) for name in YEAR_FILES.values()):
            return None
        if may_fetch or not self._small:
            try:
                self._gather(list(YEAR_FILES.values()), YEAR_ARCHIVE)
                return None
            except DatasetUnavailable as error:
                if may_fetch:
                    raise
                say(str(error))
        return (
            f"A strict split of {self.name} needs the WMT11 year files (10.6 GB) to date its sentences: run "
            f"`pplboard prepare {self.name} --split strict`, or put news.2007.en.shuffled to news.2011.en.shuffled "
            "in billion-word/training-monolingual/ under --data-dir."
        )

    def fingerprint(self, split: str) -> object:
        files = self._shards | (self._year_files if split == "strict" else {})
        return [file_digest(path) for path in files.values()]

    def findings(self, split: str) -> dict[str, Finding]:
        if split == "standard":
            return {
                "time": Finding("violated", "Sentences of 2007 to 2011 were shuffled together before the split."),
                "articles": Finding(
                    "violated", "The split is by sentence, so one article's sentences lie on all sides."
                ),
            }
        method = "Each sentence is dated by the first WMT11 year file that holds it"
        return {
            "time": Finding("inferred", f"{method}: train is 2007 to 2009, valid 2010 and test 2011."),
            "articles": Finding("inferred", "The sides come from different years' crawls, hence from other articles."),
        }

    def batches(self, split: str) -> Iterator[DocumentBatch]:
        years = None
        if split == "strict":
            years = SentenceYears(
                (block for path in self._shards.values() for block in line_blocks(path)), self._crawl()
            )
        listing = Path(__file__).with_name("billion-word-heldout.md5").read_text("ascii").split()
        published = dict(zip(listing[1::2], listing[::2], strict=True))
        training_lines = 0
        for name, path in self._shards.items():
            for block in self._checked_blocks(path, published.get(name)):
                decoded(block, path)
                ends = np.flatnonzero(np.frombuffer(block, np.uint8) == 10) + 1
                periods = years.periods(block) if years else np.tile(OPEN, (len(ends), 1))
                sides = np.full(len(ends), SIDES.index(self._sides[name]), np.int8)
                training_lines += len(ends) * (name not in published)
                yield DocumentBatch(block, ends, None, periods[:, 0], periods[:, 1], sides)
        if not self._small and training_lines != _TRAINING_LINES:
            self.differences += (f"train has {training_lines:,} lines and not {_TRAINING_LINES:,}",)

    def _crawl(self) -> Iterator[tuple[int, bytes]]:
        for year, name in YEAR_FILES.items():
            say(f"Dating sentences by {self._year_files[name]}")
            for block in self._checked_blocks(self._year_files[name], _YEAR_MD5[year]):
                yield year, block

    def _checked_blocks(self, path: Path, md5: str | None) -> Iterator[bytes]:
        digest = hashlib.md5(usedforsecurity=False)
        yield from line_blocks(path, digest.update if md5 else None)
        if md5 and digest.hexdigest() != md5:
            self.differences += (f"{path.name.removesuffix('.gz')} has another checksum",)
