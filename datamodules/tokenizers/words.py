"""What a word is, for the `word` tokenizer and the duplicate check alike."""

from collections.abc import Callable

# Unicode's word characters (UTS #18): letters, combining marks, digits and connectors, and the two joiners that
# Persian and the Indic scripts write inside words. The regex engine's \w lacks only the joiners.
WORD = r"\w+(?:[\u200c\u200d]\w*)*"  # within brackets, \w would lose ½ and ²
HAN_AND_KANA = "\u3040-\u30ff\u3400-\u9fff"
UNSPACED_SCRIPTS = f"{HAN_AND_KANA}\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"  # also Thai, Lao, Tibetan, Burmese, Khmer


def matcher(pattern: str) -> Callable[[str], list[str]]:
    """Finds every match of `pattern`. Python's own `re` would end a word at each combining mark."""
    from tokenizers import Regex, pre_tokenizers

    splitter = pre_tokenizers.Split(Regex(pattern), "removed", invert=True)
    return lambda text: [piece for piece, _ in splitter.pre_tokenize_str(text)]
