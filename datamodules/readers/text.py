"""Reads the published files of the built-in corpora, which are UTF-8 and may hold gigabytes."""

from collections.abc import Callable, Iterator
from pathlib import Path

from benchmark.common.text import open_bytes
from benchmark.datamodules.corpus import BATCH_BYTES, MAX_DOCUMENT_BYTES
from benchmark.datamodules.errors import DataError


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
