"""What can go wrong between a dataset's name and its tokens."""

from typing import Any


class DataError(ValueError):
    """Bad input. The message names the cause and the remedy."""


class SplitViolation(DataError):
    """A split breaks a guarantee, so nothing may be trained on it."""

    def __init__(self, message: str, audit: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.audit = audit


class DatasetUnavailable(DataError):
    """The files are neither here nor within reach. The message says how to supply them."""


class DamagedCache(DataError):
    """A prepared folder no longer holds what was written to it."""
