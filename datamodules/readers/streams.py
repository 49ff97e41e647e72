"""Reads files as bytes, whether compressed or not."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmark.datamodules.corpus import BATCH_BYTES, MAX_DOCUMENT_BYTES
from benchmark.datamodules.errors import DataError

COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz")


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    """Compression is told from the first bytes, since names mislead."""
    with path.open("rb") as raw:
        magic = raw.read(10)
    opener: Any = open
    if magic.startswith(b"\x1f\x8b"):
        opener = gzip.open
    elif magic.startswith(b"BZh") and magic.endswith(b"1AY&SY"):
        opener = bz2.open
    elif magic.startswith(b"\xfd7zXZ"):
        opener = lzma.open
    try:
        with opener(path, "rb") as file:
            yield file
    except (EOFError, gzip.BadGzipFile, zlib.error, lzma.LZMAError) as error:
        raise DataError(f"{path} is a damaged or incomplete compressed file ({error}): copy it again.") from error


def line_blocks(path: Path, observe: Callable[[bytes], None] | None = None) -> Iterator[bytes]:
    """A few megabytes of whole lines at a time, each ending in a bare line feed. `observe` sees them unchanged."""
    with open_bytes(path) as file:
        block = file.read(BATCH_BYTES).removeprefix(b"\xef\xbb\xbf")
        while block:
            rest = file.readline(MAX_DOCUMENT_BYTES)
            if len(rest) == MAX_DOCUMENT_BYTES:
                raise DataError(f"{path} has a line of over {MAX_DOCUMENT_BYTES >> 20} MB: is it the right file?")
            block += rest
            if observe:
                observe(block)
            block = block.replace(b"\r\n", b"\n")
            yield block if block.endswith(b"\n") else block + b"\n"
            block = file.read(BATCH_BYTES)


def decoded(block: bytes, path: Path) -> str:
    try:
        return block.decode()
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8, as the published file is: replace it with a true copy.") from error


def utf8_lines(path: Path) -> Iterator[str]:
    for block in line_blocks(path):
        yield from decoded(block, path).split("\n")[:-1]
