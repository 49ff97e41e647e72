"""The columns of size and cost. Tables, comparisons, studies, exports and W&B all go by this list."""

from collections.abc import Callable
from typing import NamedTuple

from benchmark.common.formatting import count, duration, flops, size


class Column(NamedTuple):
    heading: str
    show: Callable[[float | None], str]
    noun: str = ""  # as in "twice the peak memory"
    is_timed: bool = False  # then only figures from one run on one device compare


# By the field of a record.
SIZES = {
    "parameters": Column("Parameters", count),
    "non_embedding_parameters": Column("Without embeddings", count),
    "size_bytes": Column("Size", size),
    "tokens_trained": Column("Tokens trained", count),
}
COSTS = {
    "train_flops": Column("Training FLOPs", flops, "training FLOPs"),
    "peak_memory_bytes": Column("Peak memory", size, "peak memory"),
    "state_bytes": Column("State", size, "decoding state"),
    "train_seconds": Column("Training time", duration, "training time", is_timed=True),
    "decode_tokens_per_second": Column("Decoded tokens/s", count, "decoding speed", is_timed=True),
}
COLUMNS = SIZES | COSTS
