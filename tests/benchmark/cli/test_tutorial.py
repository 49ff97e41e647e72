"""The tutorial's own code and commands, at the smallest budget. The last command gets real processes."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.benchmark.lab import lab_in

ROOT = Path(__file__).parents[3]
PAGE = (ROOT / "docs/tutorial.md").read_text("utf-8")
EXAMPLES = ROOT / "docs/examples"


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


@pytest.fixture
def lab(tmp_path):
    with lab_in(tmp_path) as made:
        made.write("models/__init__.py")
        made.write("models/mine.py", *blocks("python"))
        yield made


def test_the_tutorial_ends_in_a_verdict(lab):
    entry = f"import sys; sys.path.append({str(ROOT)!r}); from benchmark.cli import main; sys.exit(main())"
    check, run, compare, run_seeds = (shlex.split(block)[1:] for block in blocks("sh"))
    assert blocks("text")[0].splitlines()[0] in lab.cli(*check, "--budget", "smoke")
    assert "2 to run" in lab.cli(*run, "--budget", "smoke", "--wandb", "off")
    assert "these two checkpoints only" in lab.cli(*compare)
    command = [sys.executable, "-c", entry, *run_seeds, "--budget", "smoke", "--wandb", "off"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0 and "4 to run" in result.stdout, result.stdout + result.stderr
    assert re.search("GatedConv against lstm: no verdict.*pplboard study", lab.cli(*compare), re.DOTALL)
    assert [record.status for record in lab.records()] == ["ok"] * 6
    assert list((lab.folder / "runs/comparisons").glob("*.png"))


def test_the_tutorials_mistake_is_refused_in_its_words(lab):
    lab.edit("models/mine.py", "(self.reach, 0)", "(self.reach - 1, 1)")
    assert lab.on_corpus("check", "models/mine.py:GatedConv", status=1).split() == blocks("text")[1].split()


def test_the_examples_are_the_tutorials_model_in_two_forms(lab):
    assert (EXAMPLES / "gated_conv.py").read_text().endswith(*blocks("python"))
    models = [f"{EXAMPLES}/gated_conv.py:GatedConv", f"{EXAMPLES}/gated_conv_native.py:NativeGatedConv"]
    lab.run(
        "--model", models[0], "--model", models[1], "--set", "GatedConv.width=32", "--set", "NativeGatedConv.width=32"
    )
    plain, native = lab.records()
    assert plain.parameters == native.parameters and plain.status == native.status == "ok"
