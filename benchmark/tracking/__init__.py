"""Sends the stored results to Weights & Biases."""
