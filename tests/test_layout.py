"""Data flows one way, and the command line starts without the slow libraries."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGES = {"benchmark", "datamodules", "leaderboards", "models"}


def imports(path):
    """Top-level names, with a relative import that leaves its package given as `benchmark`."""
    depth = len(path.relative_to(ROOT).parts) - 1
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (not node.level or node.level > depth):
            yield "benchmark" if node.level else node.module.split(".")[0]


@pytest.mark.parametrize(
    "folder, banned",
    [
        ("datamodules", PACKAGES),
        ("models", PACKAGES),
        ("leaderboards", PACKAGES | {"torch", "pytorch_lightning", "torchmetrics"}),
        ("benchmark", PACKAGES),
        ("tests", PACKAGES - {"benchmark"}),
    ],
)
def test_the_direction_of_imports(folder, banned):
    assert [(path, name) for path in (ROOT / folder).rglob("*.py") for name in imports(path) if name in banned] == []


def test_training_needs_neither_datasets_nor_wandb():
    code = "import sys, benchmark.scheduling.worker, benchmark.scheduling.runner; print({'datasets', 'wandb'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True).stdout == "set()\n"
