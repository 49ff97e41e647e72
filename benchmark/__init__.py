"""pplboard: a language-model benchmark harness."""

from pathlib import Path

# In a checkout, `models`, `datamodules` and `leaderboards` lie beside this package; a wheel has them inside it.
if not (Path(__file__).parent / "models").is_dir():
    __path__.append(str(Path(__file__).parent.parent))
