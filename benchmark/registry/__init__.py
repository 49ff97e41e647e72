"""From a model's name to its class, and to the revision of its code."""
