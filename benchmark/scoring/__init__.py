"""The one scorer, and the probes that a model must pass before it is scored."""
