"""The board as markdown, JSON, CSV, LaTeX and figures."""
