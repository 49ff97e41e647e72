"""Measures how often the board's 95% intervals hold the truth, on simulated test sets whose truth is known.

Prints the tables of docs/statistics.md.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmark.board.text_table import TextTable
from benchmark.records.record import DataInfo, Record, Score
from benchmark.records.store import Store
from benchmark.stats.comparison import UNCLEAR, compare_pair
from benchmark.stats.intervals import interval
from benchmark.stats.ranking import build_tables
from benchmark.stats.rows import Row

LOSS = 5.0  # nats per token, the truth in every simulation
TOKEN_SD, DOCUMENT_SD, SEED_SD = 3.0, 0.3, 0.0095
SEED_TOKEN_SD = 0.7  # how far two seeds disagree on one token
Trial = Callable[[np.random.Generator], bool]


def draw_text(rng: np.random.Generator, documents: int, harsh: bool) -> tuple[np.ndarray, np.ndarray]:
    """Lengths and losses. Harsh text has lognormal lengths, and a few documents that are far harder than the rest."""
    if harsh:
        lengths = np.ceil(rng.lognormal(5.5, 1.0, documents))
        difficulty = (rng.lognormal(0, 0.7, documents) - np.exp(0.245)) / np.sqrt(np.expm1(0.49) * np.exp(0.49))
    else:
        lengths, difficulty = np.full(documents, 400.0), rng.normal(size=documents)
    return lengths, lengths * (LOSS + DOCUMENT_SD * difficulty) + rng.normal(0, TOKEN_SD * np.sqrt(lengths))


def draw_row(
    rng: np.random.Generator, name: str, lengths: np.ndarray, nats: np.ndarray, seeds: int, seed_sd: float = SEED_SD
) -> Row:
    """With `seeds` 0, a count model."""
    data = DataInfo(digest="", text_digest="", vocab_size=2, lossless=False, unknown_rate=0.0)
    place = {"dataset": "simulated", "split": "strict", "tokenizer": "word", "budget": "quick"}
    sizes = lengths.astype(int).tolist()
    records = []
    for seed in range(max(seeds, 1)):
        luck = lengths * rng.normal(0, seed_sd) + rng.normal(0, SEED_TOKEN_SD * np.sqrt(lengths)) if seeds else 0
        losses = (nats + luck).tolist()
        test = Score(tokens=sum(sizes), nats=sum(losses), unit_nats=losses, unit_tokens=sizes)
        kind = "neural" if seeds else "count"
        records.append(Record(key=name, model=name, kind=kind, seed=seed, status="ok", data=data, test=test, **place))
    return Row(records)


def holds(nats: np.ndarray, lengths: np.ndarray, truth: float) -> bool:
    bounds = interval(nats, lengths)
    return bounds is not None and bounds.low <= truth <= bounds.high


def row_covers(rng: np.random.Generator, documents: int, harsh: bool) -> bool:
    lengths, nats = draw_text(rng, documents, harsh)
    return holds(nats, lengths, LOSS)


def percentile_bootstrap_covers(rng: np.random.Generator, documents: int) -> bool:
    """The usual method, as a yardstick."""
    lengths, nats = draw_text(rng, documents, harsh=True)
    draws = rng.integers(documents, size=(400, documents))
    low, high = np.quantile(nats[draws].sum(axis=1) / lengths[draws].sum(axis=1), [0.025, 0.975])
    return bool(low <= LOSS <= high)


def equals_tie(
    rng: np.random.Generator, seeds: tuple[int, int], quirk: float, seed_sds: tuple[float, float] = (SEED_SD, SEED_SD)
) -> bool:
    """Two models that are equally good on average. `quirk` is how far they differ on a document; 0 for one model."""
    lengths, nats = draw_text(rng, 100, harsh=True)
    quirks = lengths * quirk * rng.standard_t(4, len(lengths)) / np.sqrt(2)
    a = draw_row(rng, "a", lengths, nats + quirks, seeds[0], seed_sds[0])
    return compare_pair(a, draw_row(rng, "b", lengths, nats, seeds[1], seed_sds[1])).verdict == UNCLEAR


def gain_is_found(rng: np.random.Generator, seeds: int, gain: float) -> bool:
    lengths, nats = draw_text(rng, 100, harsh=True)
    quirks = lengths * 0.05 * rng.standard_t(4, len(lengths)) / np.sqrt(2)
    better = draw_row(rng, "a", lengths, nats + quirks + lengths * np.log1p(-gain), seeds)
    return compare_pair(better, draw_row(rng, "b", lengths, nats, seeds)).verdict == "better"


def blocks_cover(rng: np.random.Generator, document_sd: float, correlation: float, these_documents: bool) -> bool:
    """Four documents of ten blocks. Difficulty drifts within a document, with this correlation between neighbours."""
    difficulty = rng.normal(0, document_sd, (4, 1))
    drift = rng.normal(0, 0.15, (4, 10))
    for block in range(1, 10):
        drift[:, block] = correlation * drift[:, block - 1] + np.sqrt(1 - correlation**2) * drift[:, block]
    lengths = np.full(40, 800.0)
    nats = lengths * (LOSS + difficulty + drift).ravel() + rng.normal(0, TOKEN_SD * np.sqrt(lengths))
    return holds(nats, lengths, LOSS + these_documents * float(difficulty.mean()))


def real_units_cover(rng: np.random.Generator, nats: np.ndarray, lengths: np.ndarray) -> bool:
    """Takes a real test set for the whole population, and draws another of its size from it."""
    draw = rng.integers(len(lengths), size=len(lengths))
    return holds(nats[draw], lengths[draw], nats.sum() / lengths.sum())


def rate(trial: Trial, trials: int) -> float:
    rng = np.random.default_rng(1)
    return sum(trial(rng) for _ in range(trials)) / trials


def simulated_tables() -> list[tuple[list[str], dict[str, list[Trial]]]]:
    documents = {
        str(count): [
            partial(row_covers, documents=count, harsh=False),
            partial(row_covers, documents=count, harsh=True),
            partial(percentile_bootstrap_covers, documents=count),
        ]
        for count in (5, 10, 30, 60, 200, 1000)
    }
    ties: dict[str, list[Trial]] = {
        f"{a} and {b or 'a count model'}": [
            partial(equals_tie, seeds=(a, b), quirk=0.0),
            partial(equals_tie, seeds=(a, b), quirk=0.05),
            partial(equals_tie, seeds=(a, b), quirk=0.05, seed_sds=(3 * SEED_SD, SEED_SD)),
        ]
        for a, b in ((2, 2), (3, 3), (5, 5), (10, 10), (2, 5), (3, 0), (1, 3), (1, 2), (1, 0), (1, 1))
    }
    power: dict[str, list[Trial]] = {
        str(seeds): [partial(gain_is_found, seeds=seeds, gain=gain) for gain in (0.02, 0.04, 0.1)]
        for seeds in (1, 2, 3, 5)
    }
    blocks: dict[str, list[Trial]] = {
        name: [partial(blocks_cover, document_sd=sd, correlation=rho, these_documents=own) for own in (True, False)]
        for name, sd, rho in (
            ("Documents alike, blocks independent", 0.0, 0.0),
            ("Documents alike, neighbours correlated 0.5", 0.0, 0.5),
            ("Documents differ, blocks independent", DOCUMENT_SD, 0.0),
            ("Documents differ, neighbours correlated 0.5", DOCUMENT_SD, 0.5),
        )
    }
    return [
        (["Documents", "Equal, normal", "Unequal, skewed", "The same, percentile bootstrap"], documents),
        (["Seeds", "One model", "Two equal models", "The first 3 times as noisy"], ties),
        (["Seeds a side", "2% better", "4% better", "10% better"], power),
        (["4 documents of 10 blocks", "These documents", "New documents"], blocks),
    ]


def real_table(out: Path) -> tuple[list[str], dict[str, list[Trial]]]:
    lines: dict[str, list[Trial]] = {}
    for table in build_tables(Store(out).load()):
        if (pair := table.headline()) and pair.interval and table.per == "tokens":
            lengths, ours = np.array(pair.a.unit_sizes("tokens")), pair.a.unit_nats()
            name = f"{table.title}: {pair.a.name}, {pair.b.name}; {len(lengths):,} {pair.a.scores()[0].unit}"
            lines[name] = [
                partial(real_units_cover, nats=n, lengths=lengths) for n in (ours, ours - pair.b.unit_nats())
            ]
    return ["Real losses, resampled", "One row", "Paired difference"], lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000, help="simulated test sets for each figure")
    parser.add_argument("--out", type=Path, help="resample the real losses stored in this folder instead")
    arguments = parser.parse_args()
    if arguments.trials < 1:
        parser.error("--trials must be 1 or more")
    for header, lines in [real_table(arguments.out)] if arguments.out else simulated_tables():
        rows = [[name, *(f"{rate(trial, arguments.trials):.1%}" for trial in line)] for name, line in lines.items()]
        print(TextTable(header, "l" + "r" * (len(header) - 1), rows).as_markdown(), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
