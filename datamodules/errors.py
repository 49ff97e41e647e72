"""What can go wrong between a dataset's name and its tokens."""

from collections.abc import Sequence
from typing import Any


def listed(names: Sequence[object], shown: int = 3, total: int = 0) -> str:
    """The first few names, for a message. `total` is their number, if not all are given."""
    more = (total or len(names)) - shown
    return ", ".join(map(str, names[:shown])) + (f" and {more:,} more" if more > 0 else "")


class DataError(ValueError):
    """A dataset, or an option for reading it, cannot be used. The message names the cause and the remedy."""


class SplitViolation(DataError):
    """A split breaks a guarantee, so nothing may be trained on it.

    Args:
        message: Which guarantee is broken, and the remedy.
        audit: The whole audit, as `pplboard audit --json` prints it. Kept as the attribute `audit`.
    """

    def __init__(self, message: str, audit: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.audit = audit or {}


class DatasetUnavailable(DataError):
    """The files are neither here nor within reach. The message says how to supply them."""


class DamagedCache(DataError):
    """A prepared folder no longer holds what was written to it."""
