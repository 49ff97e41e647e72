"""Computes one cell in this process, and uses the model that it leaves."""
