"""Layers and losses that the neural models share."""
