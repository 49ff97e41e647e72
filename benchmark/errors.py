"""The harness's own errors. Each message names the cause and the remedy."""


class UsageError(ValueError):
    """Bad input."""


class CellError(RuntimeError):
    """A cell cannot give a result."""


class Refused(CellError):
    """The model failed a probe, so its score would mean nothing."""
