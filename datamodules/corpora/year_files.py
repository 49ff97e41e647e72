"""Dates Billion Word's sentences by the WMT11 News Crawl files that they were drawn from."""

import re
from collections.abc import Iterable

import numpy as np

from benchmark.datamodules.periods import OPEN, year_period

YEAR_FILES = {year: f"training-monolingual/news.{year}.en.shuffled" for year in range(2007, 2012)}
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
