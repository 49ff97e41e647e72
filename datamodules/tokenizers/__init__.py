"""Tokenizers, and how they are learnt from train."""
