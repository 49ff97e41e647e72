"""What makes a result stale, and what does not."""

import pytest

from benchmark.registry.plugins import identify
from benchmark.registry.revisions import Code, code_digest
from benchmark.registry.source_hash import file_fingerprint

SOURCE = """
class Net(Base):
    def forward(self, x, *, scale=1.0, mask):
        match x:
            case None | [1, *_]:
                raise ValueError(f"{x!r:>{scale}} and {mask=}" " é")
        return {**x, "a": b"\\xff"}[1:, ...] if (y := -x) else lambda: y
"""
FILES = {
    "models/__init__.py": "A = 1",
    "models/mine.py": "from .layers import A\nfrom util import maths\ndef late():\n    import lazy\nA = 1",
    "models/layers.py": "from models.deep.er import A\nA = 1",
    "models/deep/er.py": "from ..mine import A\nA = 1",
    "util/maths.py": "A = 1",
    "lazy.py": "A = 1",
    "models/unrelated.py": "A = 1",
    "train.py": "import models.mine\nA = 1",
}


@pytest.fixture
def fingerprint(tmp_path):
    def of(text):
        (tmp_path / "code.py").write_bytes(text.encode())
        return file_fingerprint(tmp_path / "code.py")

    return of


def digest_of(folder, monkeypatch, changes=()):
    for name, text in (FILES | dict(changes)).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    monkeypatch.chdir(folder)
    return code_digest(Code(identify("models/mine.py:Mine")[1], "quick"))


def test_a_fingerprint_is_the_same_on_every_python(fingerprint):
    assert fingerprint(SOURCE) == "7b460effb598b99f76a55eb93063c9c5f32776ac2f33618ff4aa3b4978f10ea9"


@pytest.mark.parametrize(
    ("old", "new"),
    [("(Base):", '(Base):  # a remark\n    """A docstring."""\n'), ("\n", "\r\n\r\n"), ('"a"', "('a')"), ("1.0", "1.")],
)
def test_comments_docstrings_and_layout_do_not_count(fingerprint, old, new):
    assert old in SOURCE and fingerprint(SOURCE.replace(old, new)) == fingerprint(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("1.0", "1"),
        ("scale=1.0, mask", "scale, mask=1.0"),
        ("[1:,", "[:1,"),
        ("!r", "!s"),
        ("        return", "                return"),
    ],
)
def test_any_change_of_meaning_counts(fingerprint, old, new):
    assert old in SOURCE and fingerprint(SOURCE.replace(old, new)) != fingerprint(SOURCE)


@pytest.mark.parametrize("name", FILES)
def test_a_plug_in_depends_on_the_files_that_it_imports_and_no_others(tmp_path, monkeypatch, name):
    before = digest_of(tmp_path, monkeypatch)
    assert digest_of(tmp_path, monkeypatch, {name: FILES[name] + "  # benchmark.models.lstm"}) == before
    changed = digest_of(tmp_path, monkeypatch, {name: FILES[name].replace("A = 1", "A = 2")}) != before
    assert changed == (name not in ("models/unrelated.py", "train.py"))


def test_moving_a_repository_changes_nothing(tmp_path, monkeypatch):
    assert digest_of(tmp_path / "here", monkeypatch) == digest_of(tmp_path / "there", monkeypatch)


@pytest.mark.parametrize("prefix", ["", "layer:"])
@pytest.mark.parametrize("edited", ["constructor.py", "module_io.py", "presets.py"])
def test_an_edit_to_an_adapter_is_seen_though_no_trace_moves(prefix, edited, tmp_path, monkeypatch):
    (tmp_path / "mine.py").touch()
    source = identify(f"{prefix}{tmp_path}/mine.py:Mine")[1]
    monkeypatch.setattr("benchmark.registry.revisions.revision", lambda *_: "pinned")
    before = code_digest(Code(source, "quick"))
    monkeypatch.setattr(
        "benchmark.registry.revisions.file_fingerprint",
        lambda path: "new" if path.name == edited else file_fingerprint(path),
    )
    assert code_digest(Code(source, "quick")) != before
