"""The optimizer, weight averaging and mixed precision."""
