"""The state of an unfinished training run on disk: the latest snapshot, and the one before it."""

import io
import sys
import zlib
from pathlib import Path
from typing import Any

import torch

from benchmark.common.files import write_atomic


class Snapshots:
    def __init__(self, folder: Path) -> None:
        self.latest, self.previous = folder / "latest.snapshot", folder / "previous.snapshot"

    def save(self, state: dict[str, Any]) -> None:
        buffer = io.BytesIO()
        torch.save(state, buffer)
        buffer.write(zlib.crc32(buffer.getvalue()).to_bytes(4, "little"))
        self.latest.parent.mkdir(parents=True, exist_ok=True)
        if self.latest.exists():
            self.latest.replace(self.previous)
        write_atomic(self.latest, buffer.getvalue())

    def load(self) -> dict[str, Any] | None:
        for path in (self.latest, self.previous):
            try:
                content = path.read_bytes()
            except FileNotFoundError:
                continue
            if len(content) > 4 and zlib.crc32(content[:-4]).to_bytes(4, "little") == content[-4:]:
                return torch.load(io.BytesIO(content[:-4]), map_location="cpu", weights_only=True)
            aside = path.with_suffix(".damaged")
            try:
                path.replace(aside)
            except FileNotFoundError:  # another rank was first
                continue
            print(f"{path} is damaged, and was set aside as {aside.name}. Training goes back further.", file=sys.stderr)
        return None
