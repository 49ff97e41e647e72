"""Reads pretrained word vectors: word2vec text, word2vec binary and GloVe, gzipped or not."""

import codecs
import gzip
import io
import re
import unicodedata
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

import numpy as np

from benchmark.errors import ModelError

_SAMPLE = 2**18  # bytes from which the format is told
_FORMATS = "Give word2vec text, word2vec binary or GloVe text, gzipped or not."
_OTHER_FORMATS = {
    rb"\x80[\x02-\x05]": "a pickle, which could run code if opened. Export it with gensim's save_word2vec_format",
    rb"PK\x03\x04": "a zip archive. Unpack it, and give the file of vectors inside",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": "compressed with something other than gzip. Unpack it first",
    rb"(?s:.{257})ustar[ \0]": "a tar archive. Unpack it, and give the file of vectors inside",
    rb"\x93NUMPY": "a NumPy array, which holds no words. Export the vectors in word2vec format",
    rb"\xba\x16\x4f\x2f": "a fastText model. Give the .vec file that comes with it",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the real file with `git lfs pull`",
}


class _Layout(NamedTuple):
    width: int
    promised: int | None  # how many vectors the header says there are; GloVe has no header
    binary: bool
    utf16: bool
    newline: str


class _Record(NamedTuple):
    place: str
    word: bytes
    values: bytes | list[bytes]  # left unparsed, since most of a file's words are not wanted


def read_vectors(path: Path, words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Vectors [word, width], zero where missing, and which words were found.

    A word takes the first vector with its exact spelling, or else the first that matches it when case is ignored.
    """
    rows_by_fold = defaultdict(list)
    for row, word in enumerate(words):
        rows_by_fold[_fold(word)].append(row)
    found, exact = np.zeros(len(words), bool), np.zeros(len(words), bool)
    with _opened(path) as file:
        layout = _detect(path, file)
        vectors = np.zeros((len(words), layout.width), np.float32)
        count = 0
        for record in (_binary_records if layout.binary else _text_records)(path, file, layout):
            count += 1
            spelling = _decode(record.word)
            for row in rows_by_fold.get(_fold(spelling), ()):
                if not found[row] or (words[row] == spelling and not exact[row]):
                    vectors[row] = _parse(path, record)
                    found[row], exact[row] = True, words[row] == spelling
    if layout.promised not in (None, count):
        raise ModelError(
            f"{path}, line 1: the header promises {layout.promised} vectors, but the file holds {count}. "
            "Fetch the file again, or correct the header if you cut it on purpose."
        )
    return vectors, found


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with Path(path).open("rb") as file:
            yield cast(BinaryIO, gzip.GzipFile(fileobj=file)) if file.peek(2)[:2] == b"\x1f\x8b" else file
    except (gzip.BadGzipFile, EOFError, zlib.error, UnicodeError) as error:
        raise ModelError(f"{path} is cut short or damaged ({error}). Fetch it again.") from None
    except OSError as error:
        raise ModelError(f"Cannot read the word vectors in {path} ({error.strerror}). Check the path.") from None


def _detect(path: Path, file: BinaryIO) -> _Layout:
    sample = file.read(_SAMPLE)
    file.seek(0)
    for signature, description in _OTHER_FORMATS.items():
        if re.match(signature, sample):
            raise ModelError(f"{path} is {description}.")
    is_whole = len(sample) < _SAMPLE
    utf16 = sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    sample = sample.decode("utf-16", "replace").encode() if utf16 else sample.removeprefix(codecs.BOM_UTF8)
    newline = "\r" if b"\r" in sample and b"\n" not in sample else "\n"
    lines = sample.split(newline.encode())
    rows = [fields for line in (lines if is_whole else lines[:-1] or lines) if (fields := line.split())]
    if not rows:
        raise ModelError(f"{path} is empty. {_FORMATS}")

    if len(rows[0]) == 2 and all(field.isdigit() for field in rows[0]):
        count, width = map(int, rows[0])
        if not count or not width:
            raise ModelError(f"{path}, line 1: the header promises {count} vectors of width {width}. {_FORMATS}")
        starts_as_text = len(rows) > 1 and _trailing_numbers(rows[1]) >= width
        has_raw_bytes = re.search("[\x00-\x08\x0e-\x1f\ufffd]", sample.decode(errors="replace")) is not None
        return _Layout(width, count, has_raw_bytes and not starts_as_text and not utf16, utf16, newline)

    width = Counter(_trailing_numbers(fields) for fields in rows[:100]).most_common(1)[0][0]
    if not width:
        start = _decode(b" ".join(rows[0])[:40])
        raise ModelError(f"{path}, line 1: expected a word and numbers with spaces between, not {start!r}. {_FORMATS}")
    return _Layout(width, None, False, utf16, newline)


def _text_records(path: Path, file: BinaryIO, layout: _Layout) -> Iterator[_Record]:
    # Lines are split as bytes, because a word may hold Unicode spaces. Latin-1 hands the bytes through.
    stored, wanted = ("utf-16", "utf-8") if layout.utf16 else ("latin-1", "latin-1")
    awaits_header = layout.promised is not None
    with io.TextIOWrapper(file, stored, newline=layout.newline) as text:
        for number, line in enumerate(text, 1):
            raw = line.encode(wanted)
            fields = (raw.removeprefix(codecs.BOM_UTF8) if number == 1 else raw).split()
            if not fields:
                continue
            if awaits_header:
                awaits_header = False
                continue
            word = fields[: -layout.width]
            # A word may hold spaces ("route 66"), but one that ends in a fraction is a line with a number too many.
            if not word or (len(word) > 1 and not word[-1].isdigit() and _is_number(word[-1])):
                raise ModelError(
                    f"{path}, line {number}: expected a word and {layout.width} numbers, but found "
                    f"{_trailing_numbers(fields)} after {_decode(fields[0][:40])!r}. Correct or remove the line."
                )
            yield _Record(f"line {number}", b" ".join(word), fields[-layout.width :])


def _binary_records(path: Path, file: BinaryIO, layout: _Layout) -> Iterator[_Record]:
    file.readline()
    buffer, start, number = b"", 0, 0
    while more := file.read(_SAMPLE):
        buffer, start = buffer[start:] + more, 0
        while (space := buffer.find(b" ", start)) >= 0 and (stop := space + 1 + 4 * layout.width) <= len(buffer):
            number += 1
            yield _Record(f"vector {number}", buffer[start:space].lstrip(b"\r\n"), buffer[space + 1 : stop])
            start = stop
    if buffer[start:].strip():
        raise ModelError(
            f"{path}, vector {number + 1}: the file ends before its {layout.width} numbers do. Fetch it again."
        )


def _parse(path: Path, record: _Record) -> np.ndarray:
    where = f"{path}, {record.place}: the vector of {_decode(record.word)!r}"
    if isinstance(record.values, bytes):
        vector = np.frombuffer(record.values, "<f4")
    else:
        try:
            vector = np.array([float(value) for value in record.values])
        except ValueError:
            bad = _decode(next(value for value in record.values if not _is_number(value)))
            raise ModelError(f"{where} holds {bad!r}, which is no number. Write numbers like -0.25.") from None
    if not (np.abs(vector) <= np.finfo(np.float32).max).all():
        raise ModelError(f"{where} holds a number that is not finite. Correct or remove it.")
    return vector


def _trailing_numbers(fields: list[bytes]) -> int:
    return sum(1 for _ in takewhile(_is_number, reversed(fields[1:])))


def _is_number(field: bytes) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def _decode(word: bytes) -> str:
    try:
        return word.decode()
    except UnicodeDecodeError:  # saved on Windows, or cut in mid-character as the word2vec tool does to long words
        return word.decode("cp1252", "replace")


def _fold(word: str) -> str:
    return unicodedata.normalize("NFC", word.casefold())
