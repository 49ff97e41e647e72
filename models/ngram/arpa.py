"""Writes an n-gram model in the ARPA format, which KenLM and speech and translation decoders read."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmark.errors import ModelError
from benchmark.models.base.language_model import END
from benchmark.models.ngram.engine.table import NgramTable

_NEVER = -99  # the format's log-probability for a word that is not predicted
_RESERVED = {"<s>", "</s>", "<UNK>"}  # KenLM takes the last for a second <unk>
_SEPARATORS = re.compile(r"[\s\x00-\x1f]")
_ROWS = 2**16


def arpa_words(pieces: Sequence[str]) -> list[str]:
    """How each piece is spelt in the file: as it is, but for what a reader would split or take for a marker."""
    words = [_escape(piece) for piece in pieces]
    words[END] = "</s>"
    word, times = Counter(words).most_common(1)[0]
    if times > 1:
        raise ModelError(f"{times} pieces would be written as {word!r} in the ARPA file. Give each its own spelling.")
    return words


def _escape(piece: str) -> str:
    if piece in _RESERVED:
        return f"<U+003C>{piece[1:]}"
    return _SEPARATORS.sub(lambda match: f"<U+{ord(match[0]):04X}>", piece) or "<U+>"


def write_arpa(table: NgramTable, path: Path, pieces: Sequence[str]) -> None:
    if len(pieces) != table.trie.vocab_size:
        raise ModelError(
            f"The model has {table.trie.vocab_size} words, but {len(pieces)} pieces were given. "
            "Pass those of the tokenizer that it was trained with."
        )
    words = arpa_words(pieces)
    partial = path.with_name(f"{path.name}.partial")
    try:
        with partial.open("w", encoding="utf-8", newline="\n") as file:
            file.writelines(_lines(table, words))
        partial.replace(path)
    except OSError as error:
        raise ModelError(f"Cannot write {path} ({error.strerror}). Choose another place for it.") from None
    finally:
        if partial.is_file():
            partial.unlink()


def _lines(table: NgramTable, words: list[str]) -> Iterator[str]:
    sizes = [len(keys) for keys in table.trie.keys if len(keys)]
    order = len(sizes)
    start_backoff = math.log10(table.levels[1].backoffs[END]) if order > 1 else 0
    markers = [f"{_NEVER}\t<s>\t{start_backoff:.8g}\n"] + ([] if "<unk>" in words else [f"{_NEVER}\t<unk>\n"])
    sizes[0] += len(markers)
    if order == 1:
        sizes.append(1)

    yield "\\data\\\n"
    yield from (f"ngram {length}={size}\n" for length, size in enumerate(sizes, 1))
    spellings = np.array(words, dtype=object)
    for level in range(order):
        yield f"\n\\{level + 1}-grams:\n"
        if level == 0:
            yield from markers
        for start in range(0, len(table.trie.keys[level]), _ROWS):
            yield from _entries(table, level, slice(start, start + _ROWS), spellings, is_top=level == order - 1)
    if order == 1:  # KenLM refuses a file without bigrams; this one only repeats its unigram
        log_prob = table.target_log_probs(np.zeros((1, 1), np.int64), np.array([END]))[0]
        yield f"\n\\2-grams:\n{log_prob / math.log(10):.8g}\t<s> </s>\n"
    yield "\n\\end\\\n"


def _entries(table: NgramTable, level: int, rows: slice, spellings: np.ndarray, is_top: bool) -> Iterator[str]:
    ngrams = table.trie.spell(level, rows)
    contexts = np.stack([table.trie.locate(ngrams[:, level - length : level]) for length in range(level + 1)], axis=1)
    # Rounding can lift a near-certain word just above 0, which readers reject.
    log_probs = np.minimum(table.target_log_probs(contexts, ngrams[:, -1]) / math.log(10), 0)
    backoffs = np.zeros(len(ngrams)) if is_top else np.log10(table.levels[level + 1].backoffs[rows], dtype=np.float64)
    backoffs[ngrams[:, -1] == END] = 0
    texts = spellings[ngrams]
    if level:
        texts[ngrams[:, 0] == END, 0] = "<s>"
    for log_prob, text, backoff in zip(log_probs.tolist(), texts.tolist(), backoffs.tolist(), strict=True):
        yield f"{log_prob:.8g}\t{' '.join(text)}" + (f"\t{backoff:.8g}\n" if backoff else "\n")
