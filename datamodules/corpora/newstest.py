"""The English-original news articles of WMT's test sets, in Billion Word's tokenisation."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from datetime import date
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from benchmark.datamodules.corpora import published
from benchmark.datamodules.corpus import Document
from benchmark.datamodules.errors import DataError
from benchmark.datamodules.periods import period_of, year_period
from benchmark.datamodules.readers.download import Remote
from benchmark.datamodules.readers.sources import Sources
from benchmark.datamodules.readers.text import utf8_lines
from benchmark.datamodules.storage.cache import file_digest

Articles = dict[str, list[str]]  # lines by id, such as wmt2014/1016-latimes

_HOST = "https://raw.githubusercontent.com"
_ARTICLE_IDS = "DOCUMENT_IDS.tsv"  # of each line of the edition that is plain text
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "Jun", "Jul", "Aug", "Sep", "Sept", "Oct", "Nov", "Dec")
_MONTH_AND_STOP = re.compile(rf"\b((?:{'|'.join(_MONTHS)}) \.) (?=[\dA-Z])")


class Editions(NamedTuple):
    name: str
    years: range
    sha256: str  # of the ids and the finished lines, whichever files they were read from


FUTURE = Editions("future", range(2012, 2023), "50d4e3c86d338f2a00089e123d2c305dc910ff4b2c07f71e6359ade87d735f33")
CONTEMPORARY = Editions(
    "contemporary", range(2008, 2012), "b875c25d61975331eb08c02463570c9fad58504c35612f6e0bf8507af2d32839"
)


def source_files(editions: Editions) -> dict[str, tuple[int, Remote]]:
    """Each file's name, with its edition and its source."""
    files = {}
    for row in published.table("newstest-sources.tsv"):
        if int(row["edition"]) in editions.years:
            url = f"{_HOST}/{row['repository']}/{row['commit']}/{row['path']}"
            files[Path(url).name] = int(row["edition"]), Remote(url, int(row["bytes"]), row["sha256"])
    return files


def tokenize(articles: Articles) -> Articles:
    """As the Moses scripts of 2011 did, which made Billion Word."""
    from sacremoses import MosesPunctNormalizer, MosesTokenizer

    normalizer, tokenizer = MosesPunctNormalizer("en"), MosesTokenizer("en")
    added_since = {*_MONTHS, "Rs"}
    tokenizer.NONBREAKING_PREFIXES = [word for word in tokenizer.NONBREAKING_PREFIXES if word not in added_since]

    def tokens(line: str) -> str:
        line = normalizer.normalize(line.replace("—", "--"))
        # sacremoses strips a line, and then misses a single quote at either end of it: words around it prevent that.
        return " ".join(tokenizer.tokenize(f"0 {line} Z", escape=False)[1:-1])

    return {name: [tokens(line) for line in lines] for name, lines in articles.items()}


class NewsTest:
    """Read from one JSON Lines file in the data folder, tokenised or raw, or else from WMT's own files."""

    def __init__(self, editions: Editions, data_dir: str | None) -> None:
        self._editions, self._sources = editions, Sources("newstest", data_dir)
        self._remotes = source_files(editions)
        self._jsonl = self._sources.supplied(f"{editions.name}.tokenized.jsonl", f"{editions.name}.raw.jsonl")
        self.wanted = f"{editions.name}.tokenized.jsonl, or WMT's {len(self._remotes)} files (see docs/datasets.md),"

    def _paths(self) -> dict[str, Path]:
        if self._jsonl:
            return {self._jsonl.name: self._jsonl}
        return {name: self._sources.fetch(name, remote, self.wanted) for name, (_, remote) in self._remotes.items()}

    def fingerprint(self) -> object:
        return {name: file_digest(path) for name, path in self._paths().items()}

    def read(self) -> tuple[list[Document], tuple[str, ...]]:
        """The articles in order of edition, and how they differ from the published ones."""
        articles = _read_jsonl(self._jsonl) if self._jsonl else self._read_editions()
        if not (self._jsonl and ".tokenized." in self._jsonl.name):
            articles = tokenize(articles)
        documents = [_document(name, lines) for name, lines in sorted(articles.items())]
        digest = hashlib.sha256(json.dumps([[document.id, document.lines] for document in documents]).encode())
        same = digest.hexdigest() == self._editions.sha256
        return documents, () if same else (f"WMT's {self._editions.name} news has another checksum",)

    def _read_editions(self) -> Articles:
        paths = self._paths()
        articles: Articles = {}
        for name, (edition, _) in self._remotes.items():
            if name == _ARTICLE_IDS:
                continue
            lines = utf8_lines(paths[name])
            try:
                if name.endswith(".txt"):
                    found = _read_text(lines, utf8_lines(paths[_ARTICLE_IDS]))
                else:
                    read = _read_xml if name.endswith(".xml") else _read_sgml
                    found = dict(read("\n".join(lines)))
            except (ValueError, KeyError, ElementTree.ParseError):
                found = {}
            if not found:
                raise DataError(f"{paths[name]} is not WMT's file of that name: replace it with a true copy.")
            for article, segments in found.items():  # an edition repeats articles for several languages
                articles.setdefault(f"wmt{edition}/{article}", segments)
        return articles


def _document(name: str, lines: list[str]) -> Document:
    # Billion Word's sentence splitter always ended a line at "Oct .", so no model has seen one go on.
    lines = [part for line in lines for part in _MONTH_AND_STOP.sub("\\1\n", line).split("\n")]
    # Early ids hold the day, which is always in the year before the edition.
    year = int(name[3:7]) - 1
    day = re.search(rf"\b{year}[-/](0\d|1[0-2])[-/]([0-3]\d)\b", name)
    return Document(name, lines, *(period_of(date(year, int(day[1]), int(day[2]))) if day else year_period(year)))


def _read_jsonl(path: Path) -> Articles:
    articles: Articles = {}
    for number, line in enumerate(utf8_lines(path), 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
            if not re.match(r"wmt20\d\d/", row["id"]):
                raise ValueError
            articles[row["id"]] = row["text"].split("\n")
        except (ValueError, KeyError, TypeError, AttributeError):
            raise DataError(
                f"{path}, line {number}, is not an object with a text and an id such as wmt2014/1016-latimes. "
                "Mend it, or remove the file to have WMT's own downloaded."
            ) from None
    return articles


def _read_sgml(text: str) -> Iterator[tuple[str, list[str]]]:
    """An XML parser would refuse these files, which leave & unescaped."""
    for attributes, body in re.findall(r"<doc (.*?)>(.*?)</doc>", text, re.DOTALL):
        about = dict(re.findall(r'(\w+)="(.*?)"', attributes))
        if about["origlang"] == "en":
            yield about["docid"], [segment.strip() for segment in re.findall(r"<seg .*?>(.*?)</seg>", body)]


def _read_xml(text: str) -> Iterator[tuple[str, list[str]]]:
    for doc in ElementTree.fromstring(text).iter("doc"):
        if doc.get("origlang") == "en" and doc.get("domain", "news") == "news" and not doc.get("testsuite"):
            yield doc.attrib["id"], [segment.text or "" for segment in doc.findall("src//seg")]


def _read_text(lines: Iterable[str], names: Iterable[str]) -> Articles:
    articles: Articles = {}
    for name, line in zip(names, lines, strict=True):
        articles.setdefault(name, []).append(line)
    return articles
