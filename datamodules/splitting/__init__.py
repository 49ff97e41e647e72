"""Assigns documents to train, valid and test, and audits the result."""
