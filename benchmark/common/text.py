"""Opens the files that users give: xopen unpacks them, and chardet names their encoding."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from benchmark.errors import FileError, is_disk_full

COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
MAX_LINE_BYTES = 100 << 20
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_MARKED = ("utf-8-sig", "utf-16", "utf-32")  # by a byte-order mark, which outranks an --encoding meant for other files
_SAMPLE_BYTES = 1 << 16
_NOT_TEXT = re.compile(r"[\x01-\x08\x0e-\x19\x1c-\x1f\x7f]")
_MOST_NOT_TEXT = 0.01
_MOJIBAKE = re.compile("[À-ÿ]{5}|Ã[¡-ª¬-º¼]|â€")  # another script, or UTF-8, decoded as Windows-1252


@contextmanager
def open_bytes(source: Path | bytes) -> Iterator[BinaryIO]:
    """A file, or what a pipe held, with gzip, bzip2, xz or zstd undone."""
    from xopen import xopen

    with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as raw:
        # Given no name, xopen goes by the content, which is safer: browsers unpack a .gz and keep its name.
        nameless = raw if isinstance(source, bytes) else os.fdopen(raw.fileno(), "rb", closefd=False)
        try:
            with xopen(nameless, "rb", threads=0) as file:
                yield file
        except ValueError:  # the caller's own, about the content
            raise
        except Exception as error:  # each decompressor has an error class of its own
            if is_disk_full(error):  # the caller's too
                raise
            raise FileError(f"{_name(source)} is a damaged or incomplete file ({error}): copy it again.") from error


class TextFile:
    """A text file that can be read several times. Without `encoding`, it is UTF-8, UTF-16 or Windows-1252."""

    def __init__(self, source: Path | bytes, encoding: str | None = None) -> None:
        import chardet

        if isinstance(source, Path) and source.is_fifo():  # a pipe can be read only once
            source = source.read_bytes()
        self.source, self.name = source, _name(source)
        sample = _sample(source)
        found = chardet.detect(sample, include_encodings=_ENCODINGS, compat_names=False)["encoding"]
        self.encoding: str = found if found in _MARKED else encoding or found or "utf-8"
        self.assumed_cp1252 = self.encoding == "cp1252" and not encoding
        with suppress(LookupError):  # `lines` names a wrong encoding
            start = sample.decode(self.encoding, "replace").strip("\0")
            is_guess = not encoding and self.encoding in ("utf-16-le", "utf-16-be")  # as 16-bit numbers look too
            lacks_spaces = is_guess and start.count(" ") + start.count("\n") < _MOST_NOT_TEXT * len(start)
            if lacks_spaces or len(_NOT_TEXT.findall(start)) > _MOST_NOT_TEXT * len(start) + 8:
                raise FileError(
                    f"{self.name} is not text, but binary data such as token ids: give the text itself. "
                    "If it is text, name its --encoding."
                )

    def lines(self, strict: bool = True) -> Iterator[str]:
        """Each line, ending in a line feed if in anything. Unless `strict`, a byte that is not text becomes U+FFFD."""
        name, number = self.name, 0
        with open_bytes(self.source) as file:
            try:
                text = io.TextIOWrapper(file, self.encoding, "surrogateescape" if strict else "replace")
                while line := text.readline(MAX_LINE_BYTES):
                    number += 1
                    if len(line) == MAX_LINE_BYTES:
                        raise FileError(f"{name}, line {number}, is over {MAX_LINE_BYTES >> 20} MB, the limit.")
                    line.encode()  # fails on a byte that could not be decoded
                    if strict and self.assumed_cp1252 and not line.isascii() and _MOJIBAKE.search(line):
                        word = next(filter(_MOJIBAKE.search, line.split()))
                        raise FileError(
                            f"{name}, line {number}, is not UTF-8, and as Windows-1252 it has words such as "
                            f"{word[:30]!r}: name its --encoding, such as cp1251, gbk or cp1252."
                        )
                    # Joined files have a byte-order mark at each seam, and old Windows programs end with Ctrl-Z.
                    if line := line.lstrip("\ufeff").rstrip("\x1a"):
                        yield line
            except LookupError:
                raise FileError(f"Unknown --encoding {self.encoding!r}: give one such as cp1251 or gbk.") from None
            except UnicodeError:
                raise FileError(
                    f"{name}, line {max(1, number)}, is not {self.encoding} text: "
                    "save it as UTF-8 text, or name its --encoding."
                ) from None

    def all_lines(self, limit: int, remedy: str) -> list[str]:
        """The whole file in memory, unless it has over `limit` characters."""
        lines, size = [], 0
        for line in self.lines():
            lines.append(line)
            if (size := size + len(line)) > limit:
                raise FileError(f"{self.name} is over {limit >> 20} MB: {remedy}.")
        return lines


def _sample(source: Path | bytes) -> bytes:
    """The first part of the file that is not ASCII, which may come long after its start."""
    with open_bytes(source) as file:
        block = first = file.read(_SAMPLE_BYTES)
        while block and block.isascii():
            block = file.read(_SAMPLE_BYTES)
        return block + file.read(_SAMPLE_BYTES) or first


def _name(source: Path | bytes) -> str:
    return "The piped input" if isinstance(source, bytes) else str(source)
