from benchmark.board.context import sentence
from benchmark.stats.context import context_curves


def test_a_curve_names_the_length_that_helps_and_the_one_that_hurts_most(make):
    perplexities = {16: 110, 32: 100, 64: 100, 128: 105, 256: 130, 512: 120}
    weights = {"part_keys": ["lstm"]}
    records = [make(perplexity=value, context_length=n, settings=weights) for n, value in perplexities.items()]
    [found] = context_curves(records)
    text = sentence(found.curves[0])
    assert "lstm gains from context up to 32 tokens: -9.09%" in text
    assert "At 256 it is worse than at its best: +30.00% (" in text
