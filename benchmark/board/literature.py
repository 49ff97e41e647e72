"""Test perplexities that others have published, for the word-level standard splits."""

from typing import NamedTuple

from benchmark.stats.ranking import Table


class PublishedFigure(NamedTuple):
    model: str
    test_perplexity: float
    context: str  # as `--context` names it; "line" for count models, which the flag does not affect
    source: str


_THESIS = "Mikolov's thesis"
_ZAREMBA = "Zaremba et al."
_CHELBA = "Chelba et al."
_AWD = "Merity et al., listed by NLP-progress"
_XL = "Dai et al., listed by NLP-progress"
_MOGRIFIER = "Melis et al., listed by NLP-progress"

# By dataset and its number of test tokens, so that a slice, or a user's corpus of the same name, gets none.
FIGURES = {
    ("ptb", 82_430): [
        PublishedFigure("Mogrifier LSTM", 50.1, "stream", _MOGRIFIER),
        PublishedFigure("Transformer-XL", 54.5, "stream", _XL),
        PublishedFigure("AWD-LSTM", 57.3, "stream", _AWD),
        PublishedFigure("LSTM, large", 78.4, "stream", _ZAREMBA),
        PublishedFigure("LSTM, medium", 82.7, "stream", _ZAREMBA),
        PublishedFigure("LSTM, small", 115, "stream", f"the code of {_ZAREMBA}"),
        PublishedFigure("Elman RNN", 124.7, "stream", _THESIS),
        PublishedFigure("Feed-forward network", 140.2, "not known", _THESIS),
        PublishedFigure("Kneser-Ney 5-gram", 141.2, "line", _THESIS),
        PublishedFigure("Kneser-Ney 3-gram", 148.3, "line", _THESIS),
    ],
    ("wikitext-2", 245_569): [
        PublishedFigure("Mogrifier LSTM", 55.1, "stream", _MOGRIFIER),
        PublishedFigure("AWD-LSTM", 65.8, "stream", _AWD),
        PublishedFigure("Tied LSTM, width 650", 93.9, "stream", "GluonNLP"),
        PublishedFigure("Tied LSTM, width 200", 102.3, "stream", "GluonNLP"),
    ],
    ("wikitext-103", 245_569): [
        PublishedFigure("Transformer-XL, large", 18.3, "stream", _XL),
        PublishedFigure("Transformer-XL, base", 24.0, "stream", _XL),
        PublishedFigure("LSTM", 48.7, "stream", "listed by NLP-progress"),
    ],
    ("billion-word", 159_658): [
        PublishedFigure("Transformer-XL, large", 21.8, "not known", _XL),
        PublishedFigure("Transformer-XL, base", 23.5, "not known", _XL),
        PublishedFigure("LSTM, 1.04B parameters", 30.0, "not known", "listed by NLP-progress"),
        PublishedFigure("Elman RNN with MaxEnt features", 51.3, "not known", _CHELBA),
        PublishedFigure("Kneser-Ney 5-gram", 67.6, "line", _CHELBA),
    ],
}


def published_figures(table: Table) -> list[PublishedFigure]:
    key = table.key
    if table.data is None or (key.split, key.tokenizer, key.group) != ("standard", "word", "main"):
        return []
    return FIGURES.get((key.dataset, table.data.tokens.get("test", 0)), [])
