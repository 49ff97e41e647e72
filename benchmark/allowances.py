"""What each budget gives every neural model on a dataset."""

from dataclasses import dataclass, replace

LARGE_CORPUS = 5_000_000  # words

LAPTOP_DATASETS = ("sotu", "ptb", "wikitext-2", "billion-word-small")


@dataclass(frozen=True)
class ModelBudget:
    """The part of a budget that a result depends on."""

    epochs: float
    most_words: int  # a larger corpus gets fewer epochs
    # Every model gets the parameters of embeddings this wide, and of this many LSTM layers of the same width.
    width: int
    depth: float
    checks: int  # times that valid is scored, for the curve and to choose the weights
    large_width: int = 0  # in place of those two on a large corpus
    large_depth: int = 0


@dataclass(frozen=True)
class Budget:
    purpose: str
    allowance: ModelBudget
    checkpoint_seconds: float
    stall_seconds: float  # a cell that shows no progress for this long is stopped
    datasets: tuple[str, ...] = LAPTOP_DATASETS
    limits: tuple[int, int] | None = None  # tokens of train, and of each held-out side


BUDGETS = {
    "smoke": Budget(
        "seconds a cell, on a slice of each split", ModelBudget(2, 10**6, 32, 1.25, 2), 20, 300, limits=(20_000, 3_000)
    ),
    "quick": Budget("minutes a cell on a laptop", ModelBudget(2, 2 * 10**6, 160, 1.25, 3), 20, 900),
    "long": Budget("about an hour a cell on 2 cores", ModelBudget(24, 24 * 10**6, 320, 2, 4), 60, 1800),
    "full": Budget(
        "published sizes, on GPUs",
        ModelBudget(40, 2 * 10**9, 650, 2, 40, large_width=1024, large_depth=4),
        180,
        4 * 3600,
        (*LAPTOP_DATASETS, "wikitext-103", "billion-word"),
    ),
}
RECIPE = "recipe"
"""The budget shown for a row that sets its own epochs."""

RUNG_SCALES = {1: 0.25, 2: 0.5, 3: 1.0, 4: 2.0}
"""The rungs of a ladder, in multiples of a budget's tokens and of its parameters outside the embeddings."""


def allowance_of(budget: str, rung: int = 0) -> ModelBudget:
    """Rung 0 is the budget itself."""
    allowance = BUDGETS[budget].allowance
    if not rung:
        return allowance
    scale = RUNG_SCALES[rung]
    return replace(
        allowance,
        epochs=allowance.epochs * scale,
        most_words=round(allowance.most_words * scale),
        width=round(allowance.width * scale**0.5),
        large_width=round(allowance.large_width * scale**0.5),
        checks=1,  # so that the loss is that of the last weights, which took all the compute
    )
