"""Keeps a published board current."""
