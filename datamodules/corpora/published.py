"""The tables beside this file: where the built-in datasets are published, and what their files hold."""

import csv
import os
from pathlib import Path

from benchmark.datamodules.readers.download import HUB, Remote


def table(name: str) -> list[dict[str, str]]:
    with Path(__file__).with_name(name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def remotes(dataset: str) -> dict[str, Remote]:
    """The files to download, by name."""
    mirror = os.environ.get("HF_ENDPOINT", HUB).rstrip("/")
    return {
        Path(row["url"]).name: Remote(row["url"].replace(HUB, mirror), int(row["bytes"]), row["checksum"])
        for row in table("downloads.tsv")
        if row["dataset"] == dataset
    }


# Of text that comes out of an archive or a Parquet file: SHA-256 for WikiText, and MD5 for Billion Word.
CHECKSUMS = {row["file"]: row["checksum"] for row in table("checksums.tsv")}
