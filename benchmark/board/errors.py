"""The errors that the command line reports without a traceback."""


class BoardError(ValueError):
    """Bad input. The message names the cause and the remedy."""


class NewerFormatError(BoardError):
    """A sound record that this version cannot read, and so must leave alone."""
