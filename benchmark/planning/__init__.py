"""Which cells a command asks for, and which of them are missing or stale. Imports no torch."""
