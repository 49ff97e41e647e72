"""The Penn Treebank in Mikolov's form, divided into articles and dated by `ptb-articles.tsv`."""

import hashlib
import math
from collections.abc import Iterator
from datetime import date

from benchmark.datamodules.corpora import published
from benchmark.datamodules.corpus import Corpus, Document, Finding
from benchmark.datamodules.errors import DataError
from benchmark.datamodules.periods import period_of
from benchmark.datamodules.readers.sources import Sources
from benchmark.datamodules.readers.text import utf8_lines
from benchmark.datamodules.request import SIDES, DataRequest
from benchmark.datamodules.storage.cache import file_digest


class PennTreebank(Corpus):
    name = "ptb"
    pretokenized = True
    min_count = 1
    cuts = "1989-11-01,1989-11-02"
    drops_undated = True

    def __init__(self, request: DataRequest) -> None:
        sources = Sources("ptb", request.data_dir)
        wanted = "ptb.train.txt, ptb.valid.txt and ptb.test.txt"
        self._remotes = published.remotes("ptb")
        self._paths = {name: sources.fetch(name, remote, wanted) for name, remote in self._remotes.items()}

    def fingerprint(self, split: str) -> object:
        return [file_digest(path) for path in self._paths.values()]

    def findings(self, split: str) -> dict[str, Finding]:
        if split == "standard":
            evidence = "The files run backwards in time: train reaches 2 November 1989, and test ends by 17 October."
            return {"time": Finding("violated", evidence)}
        evidence = (
            "Train ends on 31 October 1989, valid is 1 November and test 2 November, by 145 dated articles "
            "and the order of the files between them."
        )
        return {"time": Finding("inferred", evidence)}

    def documents(self) -> Iterator[Document]:
        table = published.table("ptb-articles.tsv")
        for side in SIDES:
            articles = [row for row in table if row["file"] == side]
            starts = [int(row["first_line"]) - 1 for row in articles]
            lines = self._lines(f"ptb.{side}.txt", starts[-1] + int(articles[-1]["lines"]))
            if starts[0]:
                yield Document("word list", lines[: starts[0]], side=side)
            for row, start, stop in zip(articles, starts, [*starts[1:], len(lines)], strict=True):
                earliest = period_of(date.fromisoformat(row["earliest"]))[0] if row["earliest"] else -math.inf
                latest = period_of(date.fromisoformat(row["latest"]))[1]
                yield Document(row["article"], lines[start:stop], earliest, latest, side)

    def _lines(self, name: str, expected: int) -> list[str]:
        path = self._paths[name]
        lines = list(utf8_lines(path))
        while lines and not lines[-1].strip():
            lines.pop()
        if len(lines) != expected:
            raise DataError(
                f"{path} has {len(lines):,} lines, and the published file has {expected:,}. "
                "Replace it, or give its folder as --dataset to use it as a corpus of your own."
            )
        if hashlib.sha256(("\n".join(lines) + "\n").encode()).hexdigest() != self._remotes[name].checksum:
            self.differences += (f"{name} has another checksum",)
        return lines
