"""Where a corpus is cut: at shares of its words, or at two dates."""

import re
from datetime import date, datetime
from typing import NamedTuple

from benchmark.datamodules.errors import DataError
from benchmark.datamodules.periods import seconds


class Cuts(NamedTuple):
    """`first` and `second` are where valid and test begin: UTC seconds if `dated`, else fractions of the words."""

    first: float
    second: float
    dated: bool


def parse_cuts(text: str | None) -> Cuts:
    if text is None:
        return Cuts(0.8, 0.9, dated=False)
    try:
        shares = [part for part in re.split(r"[/,:;%\s]+", text) if part]
        if len(shares) == 3 and all(re.fullmatch(r"\d*\.?\d+", share) for share in shares):
            return _from_shares(*map(float, shares))
        first, second = (_start(part.strip()) for part in text.split(","))
        if first >= second:
            raise ValueError
    except ValueError:
        raise DataError(
            f"Cannot use --cuts {text!r}. Give three positive shares that add up to 100 or to 1 (80/10/10), "
            "or the dates on which valid and then test begin (2020-01-01,2020-07-01)."
        ) from None
    return Cuts(first, second, dated=True)


def _from_shares(train: float, valid: float, test: float) -> Cuts:
    total = train + valid + test
    if min(train, valid, test) <= 0 or min(abs(total - 1), abs(total / 100 - 1)) > 0.011:
        raise ValueError
    return Cuts(train / total, (train + valid) / total, dated=False)


def _start(text: str) -> float:
    if match := re.fullmatch(r"(\d{4})(?:-(\d\d?))?", text):
        return seconds(date(int(match[1]), int(match[2] or 1), 1))
    return seconds(datetime.fromisoformat(text))
