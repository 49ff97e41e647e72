"""The error that a model raises for bad settings or files."""


class ModelError(ValueError):
    """A fault that the user can mend. The message names the cause and the remedy."""
