"""Models that are made from a trained one, with no training of their own."""
