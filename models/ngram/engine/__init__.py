"""Counts and stores n-grams in NumPy arrays.

It is our own because KenLM offers only Kneser-Ney, needs a compiler, and gives no whole distribution to probe.
"""
