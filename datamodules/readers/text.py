"""Opens a user's text file in the encoding that it was saved in."""

import codecs
import io
import re
from collections.abc import Iterator
from pathlib import Path

from benchmark.datamodules.corpus import MAX_DOCUMENT_BYTES
from benchmark.datamodules.errors import DataError
from benchmark.datamodules.readers.streams import line_blocks, open_bytes

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_FOREIGN_FORMATS = {
    b"PK\x03\x04": "a zip archive or an Office file: unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Office file: save it as CSV",
    b"%PDF-": "a PDF: extract its text",
    b"\x28\xb5\x2f\xfd": "compressed with zstd: unpack it, or use gzip",
    b"version https://git-lfs": "a Git LFS pointer: fetch the file itself with git lfs pull",
}
GUESSED = "cp1252"


class TextFile:
    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path = path
        with open_bytes(path) as file:
            head = file.read(4096)
        for magic, advice in _FOREIGN_FORMATS.items():
            if head.startswith(magic):
                raise DataError(f"{path} is {advice}.")
        marked = next((name for mark, name in _MARKS if head.startswith(mark)), None)
        self.encoding = marked or encoding or _detect(path, head)
        self.guessed = not encoding and self.encoding == GUESSED
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError:
            raise DataError(f"Unknown --encoding {encoding!r}: give a name such as utf-8, cp1251 or gbk.") from None

    def lines(self) -> Iterator[str]:
        """Every kind of line end becomes a line feed."""
        with open_bytes(self.path) as file, io.TextIOWrapper(file, self.encoding, "surrogateescape") as text:
            number = 0
            try:
                while line := text.readline(MAX_DOCUMENT_BYTES):
                    number += 1
                    if len(line) == MAX_DOCUMENT_BYTES:
                        raise DataError(
                            f"{self.path}, line {number}, is over {MAX_DOCUMENT_BYTES >> 20} MB, the limit: "
                            "write one article a line."
                        )
                    if not line.isascii():
                        line.encode()  # fails on a byte that could not be decoded
                        line = line.lstrip("\ufeff")  # joined files have a mark at each seam
                    if line := line.rstrip("\x1a"):  # the end-of-file mark of old Windows programs
                        yield line
            except UnicodeError:
                raise DataError(
                    f"{self.path}, line {max(1, number)}, is not {self.encoding}: mend it, or name the --encoding."
                ) from None


def _detect(path: Path, head: bytes) -> str:
    if head.count(0) > len(head) / 8:
        even, odd = head[::2].count(0), head[1::2].count(0)
        if min(even, odd) < max(even, odd) / 8:
            return "utf-16-be" if even > odd else "utf-16-le"
    if len(re.findall(rb"[\x01-\x08\x0e-\x19]", head)) > len(head) / 50:
        raise DataError(f"{path} is not text. Give JSON Lines, CSV, TSV, Parquet or text, or name the --encoding.")
    utf8_seen = False
    for block in line_blocks(path):
        try:
            utf8_seen |= len(block.decode()) < len(block)
        except UnicodeDecodeError:
            text = block.decode(errors="replace")
            good = len(re.findall("[^\0-\x7f\ufffd]", text))
            if (utf8_seen or good) and good + utf8_seen >= text.count("\ufffd") / 2:
                return "utf-8"  # with stray bytes: reading will name their line
            _refuse_other_scripts(path, block)
            return GUESSED
    return "utf-8"


def _refuse_other_scripts(path: Path, block: bytes) -> None:
    """Western text has accents here and there; whole words of high bytes belong to another code page."""
    runs = [len(run) for run in re.findall(rb"[\x80-\xff]+", block)]
    if sum(run for run in runs if run >= 4) > sum(runs) / 3:
        from charset_normalizer import from_bytes

        guess = from_bytes(block[: 1 << 16]).best()
        hint = f" (it may be {guess.encoding})" if guess else ""
        raise DataError(f"{path} is neither UTF-8, UTF-16 nor Windows-1252: name its --encoding{hint}.")
