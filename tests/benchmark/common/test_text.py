import errno

import pytest
from xopen import xopen

from benchmark.common import text
from benchmark.common.text import TextFile
from benchmark.errors import FileError

SHORT = ["café", "£5\n", "à\n", "It’s “fine” – €5\n", "Größe über\n", "señor, ¿qué?\n", "plain\n"]


def read(source, encoding=None):
    return "".join(TextFile(source, encoding).lines())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_short_files_are_read_right(encoding):
    assert [read(line.encode(encoding)) for line in SHORT] == SHORT


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("line", ["we must do more\n", "we must go to the café\n"])
def test_utf16_needs_no_byte_order_mark(encoding, line):
    assert read(line.encode(encoding)) == line


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("before", [65_535, 300_000])
def test_the_first_accent_may_come_late(encoding, before):
    content = ("plain words\n" * before)[:before] + "é\n"
    assert read(content.encode(encoding)) == content


def test_text_may_begin_as_a_bitmap_does():
    assert read("BMW’s sales rose\n".encode()) == "BMW’s sales rose\n"


@pytest.mark.parametrize("packing", ["gz", "bz2", "xz", "zst"])
def test_compression_is_told_by_content_and_its_damage_is_named(tmp_path, packing):
    path, content = tmp_path / "misnamed.gz", "".join(f"café {number}\n" for number in range(999))
    with xopen(path, "w", threads=0, format=packing) as file:
        file.write(content)
    whole = path.read_bytes()
    assert read(path) == read(whole) == content
    for damaged in (whole[:-20], whole[:12] + b"\xff" * 40 + whole[52:]):
        path.write_bytes(damaged)
        with pytest.raises(FileError, match=r"misnamed\.gz is a damaged or incomplete"):
            read(path)
    path.write_text(content, "utf-8")
    assert read(path) == content


def test_another_encoding_can_be_named():
    assert read("Привет\r\n".encode("cp1251"), "cp1251") == "Привет\n"
    with pytest.raises(FileError, match="Unknown --encoding 'klingon'"):
        read(b"text", "klingon")


def test_garbled_text_stops_at_its_line_until_the_encoding_is_named():
    content = "plain\nПривет большой мир\n".encode("cp1251")
    with pytest.raises(FileError, match=r"line 2, is not UTF-8.*'Ïðèâåò': name its --encoding"):
        read(content)
    assert read(content, "cp1252") == content.decode("cp1252")


def test_a_full_disk_is_not_blamed_on_the_file():
    with pytest.raises(OSError, match="No space"), text.open_bytes(b"text"):
        raise OSError(errno.ENOSPC, "No space left on device")


def test_a_whole_file_has_a_limit():
    assert TextFile(b"a\r\nb").all_lines(3, "divide it") == ["a\n", "b"]
    with pytest.raises(FileError, match=r"is over .*: divide it"):
        TextFile(b"a\nbc").all_lines(3, "divide it")


def test_an_overlong_line_is_refused(monkeypatch):
    monkeypatch.setattr(text, "MAX_LINE_BYTES", 1000)
    with pytest.raises(FileError, match=r"line 2, is over .* the limit"):
        read(b"short\n" + b"long " * 1000)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1251"])
def test_a_byte_order_mark_outranks_a_named_encoding(encoding):
    assert read("Привет\n".encode(encoding), "cp1251") == "Привет\n"
