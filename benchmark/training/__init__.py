"""Builds, trains and tunes one neural model."""
