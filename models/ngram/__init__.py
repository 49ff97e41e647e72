"""N-gram models estimated by counting."""
