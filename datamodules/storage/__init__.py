"""Prepared tokens on disk."""
