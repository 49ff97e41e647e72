"""WMT's document-level News Crawl: on each line a date, then the article in base64, by sentences and whole."""

import base64
import hashlib
from array import array
from collections.abc import Iterator
from datetime import date
from pathlib import Path

import numpy as np

from benchmark.datamodules.corpus import Document
from benchmark.datamodules.errors import DataError
from benchmark.datamodules.readers.rows import clean_lines
from benchmark.datamodules.readers.text import line_blocks

Files = list[tuple[Path, str | None]]  # each with its side


def is_news_docs(path: Path) -> bool:
    return path.name.lower().startswith("news-docs.")


def documents(files: Files) -> Iterator[Document]:
    """An article recurs whenever it was crawled again; only its earliest sighting is kept."""
    keys, days = array("Q"), array("i")
    for _, name, day, _, side in _records(files):
        keys.append(int(name[:15], 16) << 2 | (None, "train", "valid", "test").index(side))
        days.append(day.toordinal())
    order = np.argsort(days, kind="stable")
    keep = np.zeros(len(keys), bool)
    keep[order[np.unique(np.array(keys)[order], return_index=True)[1]]] = True
    for kept, (where, name, day, sentences, side) in zip(keep, _records(files), strict=True):
        if kept:
            try:
                text = base64.b64decode(sentences, validate=True).decode(errors="replace")
            except ValueError:
                raise DataError(f"{where}: the second field is not base64. Fetch the file again.") from None
            yield Document.dated(name, clean_lines(text), day, side)


def _records(files: Files) -> Iterator[tuple[str, str, date, bytes, str | None]]:
    for path, side in files:
        lines = (line for block in line_blocks(path) for line in block.split(b"\n")[:-1])
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            where = f"{path}, line {number}"
            try:
                stamp, sentences, whole = line.split(b"\t")
                day = date.fromisoformat(stamp.decode())
            except ValueError:
                raise DataError(
                    f"{where}, is not a date (YYYYMMDD) and two base64 fields between tabs. "
                    "Fetch the file again, or rename it if it is not one of WMT's news-docs."
                ) from None
            yield where, hashlib.sha256(whole).hexdigest(), day, sentences, side
