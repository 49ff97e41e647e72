"""A study: rounds of seeds until there is a verdict, the further evidence, and the report."""
