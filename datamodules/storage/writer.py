"""Writes the folder that `Prepared` reads."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmark.common.files import json_digest
from benchmark.datamodules.request import SIDES
from benchmark.datamodules.storage.cache import file_digest
from benchmark.datamodules.storage.prepared import COLUMNS, MANIFEST, UNIGRAM_COUNTS
from benchmark.datamodules.tokenizers.tokenizer import Tokenizer


class Part(NamedTuple):
    """Some whole documents of one side. `offsets` has the end of each, counted from the start of this part."""

    tokens: np.ndarray
    offsets: np.ndarray
    line_bytes: np.ndarray
    line_words: np.ndarray
    earliest: np.ndarray
    latest: np.ndarray
    text: bytes


def write_prepared(
    folder: Path, tokenizer: Tokenizer, sides: Mapping[str, Iterable[Part]], facts: dict[str, Any]
) -> None:
    """`facts` gives the name, split, fallback_reason, notes and audit."""
    totals = {name: _write_side(folder, name, sides[name], tokenizer) for name in SIDES}
    tokenizer.save(folder)
    files = {
        path.name: {"bytes": path.stat().st_size, "sha256": file_digest(path)}
        for path in sorted(folder.iterdir())
        if path.is_file()
    }
    # Stored results are keyed by these two digests: a change in how they are made turns them all stale.
    scored = ("tokens", "offsets", "line_bytes") if tokenizer.lossless else ("tokens", "offsets")
    streams = [files[f"{name}.{column}"]["sha256"] for name in SIDES for column in scored]
    content = facts | {
        "tokenizer": tokenizer.name,
        "lossless": tokenizer.lossless,
        "vocab_size": len(tokenizer.pieces),
        "digest": json_digest([streams, tokenizer.pieces]),
        "text_digest": json_digest([totals[name]["text_digest"] for name in SIDES]),
        "sides": totals,
        "files": files,
    }
    (folder / MANIFEST).write_text(json.dumps({"checksum": json_digest(content), "content": content}), "ascii")


def _write_side(folder: Path, name: str, parts: Iterable[Part], tokenizer: Tokenizer) -> dict[str, Any]:
    counts = np.zeros(len(tokenizer.pieces), np.int64)
    text, boundaries = hashlib.sha256(), hashlib.sha256()
    tokens = lines = size = words = 0
    with ExitStack() as stack:
        columns = [*COLUMNS] if name == "train" else [*COLUMNS, "text"]
        files = {column: stack.enter_context((folder / f"{name}.{column}").open("wb")) for column in columns}
        files["offsets"].write(bytes(8))
        for part in parts:
            shifted = part._replace(offsets=part.offsets + tokens)
            for column, dtype in COLUMNS.items():
                files[column].write(getattr(shifted, column).astype(dtype).tobytes())
            if "text" in files:
                files["text"].write(part.text)
            text.update(part.text)
            last_lines = lines + np.searchsorted(np.flatnonzero(part.tokens == 0), part.offsets)
            boundaries.update(last_lines.astype("<i8").tobytes())
            counts += np.bincount(part.tokens, minlength=len(counts))
            tokens += len(part.tokens)
            lines += len(part.line_bytes)
            size += int(part.line_bytes.sum())
            words += int(part.line_words.sum())
    if name == "train":
        (folder / UNIGRAM_COUNTS).write_bytes(counts.astype("<i8").tobytes())
    return {
        "bytes": size,
        "words": words,
        "unknown_rate": 0.0 if tokenizer.unknown_id is None else int(counts[tokenizer.unknown_id]) / tokens,
        "text_digest": json_digest([text.hexdigest(), boundaries.hexdigest()]),
    }
