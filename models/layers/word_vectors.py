"""Reads pretrained word vectors: word2vec text, word2vec binary and GloVe, compressed or not."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmark.common.text import TextFile, open_bytes
from benchmark.errors import FileError, ModelError

_BLOCK_BYTES = 2**18
_FORMATS = "Give word2vec text, word2vec binary or GloVe text. Export a gensim model with save_word2vec_format."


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
    try:
        promised, width, records = _open(path)
        vectors = np.zeros((len(words), width), np.float32)
        count = 0
        for record in records:
            count += 1
            spelling = record.word.decode(errors="replace")  # word2vec cuts long words in mid-character
            for row in rows_by_fold.get(_fold(spelling), ()):
                if not found[row] or (words[row] == spelling and not exact[row]):
                    vectors[row] = _parse(f"{path}, {record.place}: the vector of {spelling!r}", record.values)
                    found[row], exact[row] = True, words[row] == spelling
    except FileError as error:
        raise ModelError(str(error)) from None
    except OSError as error:
        raise ModelError(f"Cannot read the word vectors in {path} ({error.strerror}). Check the path.") from None
    if promised not in (None, count):
        raise ModelError(
            f"{path}, line 1: the header promises {promised} vectors, but the file holds {count}. "
            "Fetch the file again, or correct the header if you cut it on purpose."
        )
    return vectors, found


def _open(path: Path) -> tuple[int | None, int, Iterator[_Record]]:
    """How many vectors the header promises (GloVe has no header), their width, and the vectors."""
    with open_bytes(path) as file:
        head = file.read(_BLOCK_BYTES)
    # In word2vec binary, the header and the first word are followed by raw floats instead of digits.
    if (header := re.match(rb"(\d+) +(\d+) *\r?\n[^ \t]+ ", head)) and int(header[2]):
        count, width = map(int, header.groups())
        if not re.match(rb"[\t -~]{%d,}" % (2 * width - 1), head[header.end() :]):
            return count, width, _binary_records(path, width)
    text = TextFile(path)
    rows = [fields for _, fields in islice(_rows(text), 100)]
    if not rows:
        raise ModelError(f"{path} is empty. {_FORMATS}")
    if len(rows[0]) == 2 and all(field.isdigit() and int(field) for field in rows[0]):
        count, width = map(int, rows[0])
        return count, width, _text_records(path, islice(_rows(text), 1, None), width)
    width = Counter(map(_trailing_numbers, rows)).most_common(1)[0][0]
    if not width:
        raise ModelError(f"{path}, line 1: expected a word and numbers, not {b' '.join(rows[0])[:40]!r}. {_FORMATS}")
    return None, width, _text_records(path, _rows(text), width)


def _rows(text: TextFile) -> Iterator[tuple[int, list[bytes]]]:
    """Numbered lines, split as bytes because a word may hold Unicode spaces."""
    numbered = enumerate(text.lines(strict=False), 1)
    return ((number, fields) for number, line in numbered if (fields := line.encode().split()))


def _text_records(path: Path, rows: Iterator[tuple[int, list[bytes]]], width: int) -> Iterator[_Record]:
    for number, fields in rows:
        word = fields[:-width]
        # A word may hold spaces ("route 66"), but one that ends in a fraction is a line with a number too many.
        if not word or (len(word) > 1 and not word[-1].isdigit() and _is_number(word[-1])):
            raise ModelError(
                f"{path}, line {number}: expected a word and {width} numbers, but found "
                f"{_trailing_numbers(fields)} after {fields[0].decode()[:40]!r}. Correct or remove the line."
            )
        yield _Record(f"line {number}", b" ".join(word), fields[-width:])


def _binary_records(path: Path, width: int) -> Iterator[_Record]:
    buffer, start, number = b"", 0, 0
    with open_bytes(path) as file:
        file.readline()
        while more := file.read(_BLOCK_BYTES):
            buffer, start = buffer[start:] + more, 0
            while (space := buffer.find(b" ", start)) >= 0 and (stop := space + 1 + 4 * width) <= len(buffer):
                number += 1
                yield _Record(f"vector {number}", buffer[start:space].lstrip(b"\r\n"), buffer[space + 1 : stop])
                start = stop
    if buffer[start:].strip():
        raise ModelError(f"{path}, vector {number + 1}: the file ends before its {width} numbers do. Fetch it again.")


def _parse(where: str, values: bytes | list[bytes]) -> np.ndarray:
    if isinstance(values, list) and (bad := [value for value in values if not _is_number(value)]):
        raise ModelError(f"{where} holds {bad[0].decode()!r}, which is no number. Write numbers like -0.25.")
    vector = np.frombuffer(values, "<f4") if isinstance(values, bytes) else np.array(list(map(float, values)))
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


def _fold(word: str) -> str:
    return unicodedata.normalize("NFC", word.casefold())
