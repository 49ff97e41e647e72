"""The base classes of every model, and the adapter for a plain module."""
