"""Unpacks a zip or tar archive into the cache, from where it is read as any folder is."""

import tarfile
import zipfile
from pathlib import Path

from benchmark.common.files import staged
from benchmark.common.text import open_bytes
from benchmark.datamodules.errors import DataError
from benchmark.datamodules.readers.tables import WORKBOOK_SUFFIXES, without_compression
from benchmark.datamodules.storage.cache import cache_root, file_digest, locked

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tbz2", ".txz")


def has_archive_suffix(path: Path) -> bool:
    return without_compression(path).suffix.lower() in ARCHIVE_SUFFIXES


def is_archive(path: Path) -> bool:
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return False
    with open_bytes(path) as file:
        head = file.read(tarfile.BLOCKSIZE)
    return head[257:263] in (b"ustar\0", b"ustar ") or (head.startswith(b"PK\3\4") and not _is_office_file(path))


def _is_office_file(path: Path) -> bool:
    return zipfile.is_zipfile(path) and (zipfile.Path(path) / "[Content_Types].xml").exists()


def unpack(path: Path) -> Path:
    """The folder that holds the archive's files. Links are left out, and no name can lead outside the folder."""
    folder = cache_root() / "unpacked" / file_digest(path)[:24] / path.name
    if not folder.is_dir():
        with locked(folder):
            if not folder.is_dir():
                with staged(folder) as scratch:
                    _extract(path, scratch)
    return folder


def _extract(path: Path, folder: Path) -> None:
    with open_bytes(path) as file:
        try:
            if file.read(2) == b"PK" and zipfile.is_zipfile(path):
                with zipfile.ZipFile(path) as archive:
                    for entry in archive.infolist():
                        entry.filename = entry.filename.replace("\\", "/")  # as some Windows programs write it
                        archive.extract(entry, folder)
            else:
                file.seek(0)
                with tarfile.open(fileobj=file, mode="r|") as tar:
                    tar.extraction_filter = lambda member, _: member  # `filter="data"` needs Python 3.11.4
                    for member in filter(tarfile.TarInfo.isfile, tar):
                        if not (folder / member.name).resolve().is_relative_to(folder.resolve()):
                            raise tarfile.TarError(f"{member.name} lies outside the destination")
                        tar.extract(member, folder, set_attrs=False)
                file.read()  # the checksum of a compressed file comes at its end
        except (zipfile.BadZipFile, tarfile.TarError, RuntimeError) as error:  # the last, for a password
            raise DataError(f"Cannot unpack {path} ({error}): copy it again, or give it unpacked.") from error
