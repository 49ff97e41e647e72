"""A dataset on the Hugging Face Hub, named as hf:owner/name[:config]."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmark.datamodules.corpus import Corpus, Document, Finding
from benchmark.datamodules.errors import DataError, DatasetUnavailable
from benchmark.datamodules.readers.columns import Row, flattened
from benchmark.datamodules.readers.download import why_hub_unreachable
from benchmark.datamodules.readers.rows import ROWS_AS_ARTICLES, RowReader
from benchmark.datamodules.readers.sides import lacks_valid, side_named
from benchmark.datamodules.request import DataRequest
from benchmark.datamodules.storage.cache import file_digest


class HubCorpus(Corpus):
    keeps_order = False
    user_supplied = True

    def __init__(self, request: DataRequest) -> None:
        match = re.fullmatch(r"hf:(\w[\w.-]*/[\w.-]+)(?::(.+))?", request.dataset)
        if not match:
            raise DataError(f"Cannot read {request.dataset!r}: write hf:owner/name or hf:owner/name:config.")
        self.name, self.cuts, self._request = request.dataset, request.cuts, request
        self._rows = RowReader(request, lambda: (row for part in self._sides for row in self._part_rows(part)))
        self._parts = _load(match[1], match[2])
        sides = {part: side for part in self._parts if (side := side_named(part))}
        given = set(sides.values())
        # Two parts are often a random split, whose dates or ids would fail the strict checks.
        self.lacks_valid = self.pools_if_broken = lacks_valid(given) and not request.cuts
        kept = len(given) == 3 or self.lacks_valid
        self._sides: dict[str, str | None] = dict(sides) if kept else dict.fromkeys(self._parts)
        if len(self._sides) > 1 and (request.cuts or not kept):
            self.notes += (f"Its parts ({', '.join(map(str, self._sides))}) are pooled, and cut afresh.",)
        if skipped := [str(part) for part in self._parts if part not in self._sides]:
            self.notes += (f"Not read: {', '.join(skipped)}.",)

    def summary(self) -> list[str]:
        return [f"Parts: {', '.join(map(str, self._sides))}.", *self._rows.summary]

    def fingerprint(self, split: str) -> object:
        files = [[file_digest(Path(f["filename"])) for f in self._parts[part].cache_files] for part in self._sides]
        if not all(files):
            return [super().fingerprint(split), self._request.allow]
        return [files, list(self._sides.values()), self._request.reading_options()]

    def findings(self, split: str) -> dict[str, Finding]:
        return {"articles": ROWS_AS_ARTICLES} if self._rows.lacked_ids else {}

    def _part_rows(self, part: str) -> Iterator[Row]:
        for number, cells in enumerate(self._parts[part], 1):
            yield f"{self.name}, {part} row {number}", flattened(cells)

    def documents(self) -> Iterator[Document]:
        for part, side in self._sides.items():
            yield from self._rows.documents(self._part_rows(part), side)
        self.notes += tuple(self._rows.notes)
        self.lacks_valid |= self._rows.lacks_valid


def _load(repository: str, config: str | None) -> Any:
    import datasets

    obstacle, before = why_hub_unreachable(), datasets.config.HF_HUB_OFFLINE
    datasets.config.HF_HUB_OFFLINE = before or obstacle is not None  # an earlier download still serves
    try:
        return datasets.load_dataset(repository, config)
    except Exception as error:  # the library raises many unrelated kinds
        cause = " ".join(str(error).split())[:300]
        if isinstance(error, ValueError) and not obstacle:
            raise DataError(f"Cannot load hf:{repository}: {cause} Name a config as hf:{repository}:CONFIG.") from error
        raise DatasetUnavailable(
            f"Cannot get hf:{repository}: {obstacle or cause}. Check the name, set HF_TOKEN if it is gated, "
            "or fetch its files and give their path as --dataset."
        ) from error
    finally:
        datasets.config.HF_HUB_OFFLINE = before
