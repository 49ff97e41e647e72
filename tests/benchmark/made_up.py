"""Records with made-up scores."""

import math
import zlib
from dataclasses import replace

import numpy as np

from benchmark.records.record import DataInfo, Record, Score
from benchmark.stats.comparison import compare_pair
from benchmark.stats.ranking import gather_rows

AUDIT = {
    "time": {"status": "inferred", "evidence": "from the article table"},
    "articles": {"status": "verified", "evidence": "no id on two sides"},
    "duplicates": {"status": "verified", "evidence": "4 near copies dropped"},
}
BUCKETS = {
    "frequency": ["top 100", "101-1,000", "1,001-10,000", "rarer"],
    "position": ["1-8", "9-32", "33-128", "129-512", "513+"],
    "ngram": ["unseen word", "word only", "bigram", "trigram"],
    "time": ["1 day", "2 days"],
}


def compare(a, b):
    """Each side is the seeds of one row."""
    [(_, ours)], [(_, theirs)] = gather_rows(a), gather_rows(b)
    return compare_pair(ours, theirs)


def score_of(unit_nats, unit_tokens, unit_bytes=None, **fields):
    unit_bytes = [5 * tokens for tokens in unit_tokens] if unit_bytes is None else unit_bytes
    return Score(
        tokens=sum(unit_tokens),
        nats=float(sum(unit_nats)),
        bytes=sum(unit_bytes),
        words=max(1, sum(unit_bytes) // 5),
        unit_nats=[float(nats) for nats in unit_nats],
        unit_tokens=list(unit_tokens),
        unit_bytes=list(unit_bytes),
        seconds=0.5,
        **fields,
    )


def score_near(perplexity, rng, zero_tokens=0):
    """Made-up losses on one fixed text of 40 documents, which come to exactly this perplexity."""
    text = np.random.default_rng(0)
    tokens = text.integers(100, 900, 40)
    wobble = text.normal(0, 0.3, 40) + rng.normal(0, 0.02, 40)
    nats = tokens * (math.log(perplexity) + wobble - np.average(wobble, weights=tokens))
    breakdown = {}
    for facet, labels in BUCKETS.items():
        sizes = [int(part.sum()) for part in np.array_split(tokens, len(labels))]
        breakdown[facet] = [
            (label, size, float(size * (math.log(perplexity) + rng.normal(0, 0.1))))
            for label, size in zip(labels, sizes, strict=True)
        ]
    return score_of(nats, tokens.tolist(), zero_tokens=zero_tokens, breakdown=breakdown)


def record_of(model="lstm", perplexity=100.0, zero_tokens=0, data=None, **fields):
    place = {"dataset": "ptb", "split": "strict", "tokenizer": "word", "budget": "quick", "seed": 0, "variant": ""}
    place |= {name: fields.pop(name) for name in list(place) if name in fields}
    key = f"{model}{list(place.values())}"
    if fields.get("status", "ok") in ("failed", "unavailable"):
        return Record(key=key, model=model, **place, **fields)
    rng = np.random.default_rng(zlib.crc32(key.encode()))
    info = DataInfo(
        digest=f"{place['dataset']}-{place['tokenizer']}",
        text_digest=place["dataset"],
        vocab_size=10_000,
        lossless=place["tokenizer"] != "word",
        unknown_rate=0.05,
        tokens={"train": 900_000, "valid": 20_000, "test": 20_000},
        documents={"train": 1900, "valid": 40, "test": 40},
        audit=AUDIT,
    )
    count = fields.get("kind") == "count"
    losses = [math.log(perplexity) + 2 / step - 0.1 for step in range(1, 21)]
    usual = {
        "key": key,
        "status": "ok",
        "scorer_version": 1,
        "data": replace(info, **(data or {})),
        "valid": score_near(perplexity * 1.05, rng, zero_tokens),
        "test": score_near(perplexity, rng, zero_tokens),
        "parameters": 2_000_000,
        "non_embedding_parameters": 400_000,
        "size_bytes": 8_000_000,
        "tokens_trained": 900_000 if count else 2_000_000,
        "train_seconds": 1.5 if count else 120.0,
        "hardware": "2 CPU cores",
        "precision": "fp32",
        "protocol": {"reset": "line"} if count else {"window": 128, "stride": 64, "reset": "document"},
        "curve": [
            {"tokens": 100_000 * step, "seconds": 6.0 * step, "train_loss": loss - 0.1}
            | {"valid_loss": None if step % 5 else loss + 0.05}
            for step, loss in enumerate([] if count else losses, 1)
        ],
        "baseline": True,
        "run_id": "one run",
    }
    return Record(model=model, **place, **(usual | fields))
