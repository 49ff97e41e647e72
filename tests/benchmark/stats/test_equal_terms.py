"""A lead that came with more context, size or FLOPs is no verdict."""

import pytest

from benchmark.stats import treatment
from benchmark.stats.lookup import compare_rows
from benchmark.stats.ranking import build_tables
from tests.benchmark.made_up import compare

CARRIED = {"protocol": {"window": None, "stride": None, "reset": "document"}}


def at_128(make, row, perplexity):
    fields = {"context_length": 128, "protocol": {"window": 128, "stride": 32}}
    return [
        make(each.model, perplexity, seed=each.seed, settings={"part_keys": [each.key]}, key=f"{each.key}128", **fields)
        for each in row
    ]


@pytest.mark.parametrize(
    ("limited", "verdict"), [(None, "no clear difference"), (100, "no clear difference"), (92, "better")]
)
def test_a_lead_with_more_context_must_survive_without(make, seeds, limited, verdict):
    ours, theirs = seeds("mingru", [90] * 3, **CARRIED), seeds("transformer", [100] * 3)
    records = [*ours, *theirs, *(at_128(make, ours, limited) + at_128(make, theirs, 100) if limited else ())]
    [pair] = compare_rows(records, "mingru", "transformer")
    assert (pair.measured, pair.verdict) == ("better", verdict)
    assert [entry.rank for entry in build_tables(records)[0].entries] == [1, 1 + (verdict == "better")]
    assert verdict == "better" or "more context (the whole document)" in pair.objections[0]
    assert {"context", "batches"} <= {what for what, _, _ in treatment.differences(pair.a, pair.b)}


def test_a_lead_with_less_context_stands(seeds):
    assert compare(seeds("transformer", [90] * 3), seeds("mingru", [100] * 3, **CARRIED)).verdict == "better"


@pytest.mark.parametrize(
    ("costs", "cause", "remedy"),
    [
        ({"parameters": 48_000_000, "non_embedding_parameters": 4_000}, "24.0 times the parameters", "[width="),
        ({"buffer_values": 6_000_000}, "4.0 times the parameters and buffers", "[width="),
        ({"non_embedding_parameters": 800_000}, "2.0 without embeddings", "[width="),
        ({"train_flops": 225}, "2.2 times the training FLOPs", "--match flops"),
    ],
)
def test_a_dearer_winner_gets_the_command_that_settles_it(seeds, costs, cause, remedy):
    usual = {"train_flops": 100, "settings": {"width": 64}, "width_setting": "width"}
    pair = compare(seeds("Mine", [90] * 3, **usual | costs, baseline=False), seeds("transformer", [100] * 3, **usual))
    assert pair.verdict == "no clear difference" and cause in pair.objections[0] and remedy in pair.command
