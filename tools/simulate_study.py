"""Runs the stopping rule of `study` on simulated models whose true difference is known, with measured noise.

Seed noise is measured on the published rows that have several seeds. A test set is drawn from the documents of a
published table, with the real differences between its models. Prints the tables of docs/statistics.md.
"""

import argparse
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from benchmark.board.text_table import TextTable
from benchmark.records.record import DataInfo, Record, Score
from benchmark.records.store import shipped_records
from benchmark.stats.comparison import BETTER, WORSE
from benchmark.stats.ranking import Table, build_tables
from benchmark.studies.sequential import EQUIVALENT, FIRST_SEEDS, MOST_SEEDS, Decision, decide

MODEL = "transformer"  # lends the simulated model its loss on each document; as a rival, it is the model's twin
THREE = ("lstm", "rnn", "kneser-ney")


class SeedNoise(NamedTuple):
    whole: float  # the standard deviation of a seed's test loss
    share: float  # the same, as a share of the loss
    token: float  # and of its loss on one token, around that
    freedom: int


@dataclass(frozen=True)
class Scenario:
    dataset: str = "ptb"
    rivals: tuple[str, ...] = ("lstm",)
    percent: float = 0.0  # the model's true change in perplexity from each rival's
    noisier: float = 1.0  # times the rivals' seed noise
    margin: float = 2.0


class Simulation:
    def __init__(self, records: Sequence[Record]) -> None:
        tables = [table for table in build_tables(records) if table.key.place[1:4] == ("strict", "word", "quick")]
        self.tables = {table.key.dataset: table for table in tables}
        self.noise = measure_seed_noise(tables)

    def studies(self, scenario: Scenario, count: int) -> list[list[Decision]]:
        rng = np.random.default_rng(1)
        return [self.study(scenario, rng) for _ in range(count)]

    def study(self, scenario: Scenario, rng: np.random.Generator) -> list[Decision]:
        """The final decision against each rival."""
        rows = {row.name: row for row in self.tables[scenario.dataset].rows}
        lengths = np.array(rows[MODEL].unit_sizes("tokens"))
        level = rows[MODEL].unit_nats().sum() / lengths.sum()
        drawn = rng.integers(len(lengths), size=len(lengths))

        def seeds(name: str, shift: float, noisier: float) -> list[Record]:
            nats = rows[name].unit_nats()
            nats = nats + lengths * (level + shift - nats.sum() / lengths.sum())  # its true loss is now level + shift
            return self._records(rng, nats[drawn], lengths[drawn], noisier if rows[name].seeded else 0.0)

        model = seeds(MODEL, math.log1p(scenario.percent / 100), scenario.noisier)
        decisions = []
        for name in scenario.rivals:
            rival = seeds(name, 0.0, 1.0)
            for count in range(FIRST_SEEDS, MOST_SEEDS + 1):
                decision = decide(model[:count], rival[:count], scenario.margin, len(scenario.rivals))
                if decision.final:
                    break
            decisions.append(decision)
        return decisions

    def _records(self, rng: np.random.Generator, nats: np.ndarray, lengths: np.ndarray, noisier: float) -> list[Record]:
        """With noisier 0, the one record of a count model."""
        data = DataInfo(digest="", text_digest="", vocab_size=2, lossless=False, unknown_rate=0.0)
        sizes, records = lengths.tolist(), []
        for seed in range(MOST_SEEDS if noisier else 1):
            losses = nats + lengths * rng.normal(0, noisier * self.noise.whole)
            if noisier:
                losses += rng.normal(0, self.noise.token * np.sqrt(lengths))
            test = Score(tokens=sum(sizes), nats=float(losses.sum()), unit_nats=losses.tolist(), unit_tokens=sizes)
            record = Record(key="", model="", dataset="", split="", tokenizer="", budget="quick", status="ok")
            record.kind, record.seed, record.data, record.test = "neural" if noisier else "count", seed, data, test
            records.append(record)
        return records


def measure_seed_noise(tables: Sequence[Table]) -> SeedNoise:
    """Pooled over the trained rows that have several seeds. A control would count its model's seeds again."""
    variances, freedoms = [], []
    for row in (row for table in tables for row in table.rows if len(row.runs) > 1 and not row.runs[0].control):
        losses, lengths = np.array(row.seed_losses()), np.array(row.unit_sizes("tokens"))
        residuals = np.array([score.unit_nats for score in row.scores()]) - np.outer(losses, lengths)
        token = residuals.var(axis=0, ddof=1).sum() / lengths.sum()
        variances.append([losses.var(ddof=1), losses.var(ddof=1) / losses.mean() ** 2, token])
        freedoms.append(len(losses) - 1)
    whole, share, token = np.sqrt(np.average(variances, axis=0, weights=freedoms))
    return SeedNoise(whole, share, token, sum(freedoms))


def called_different(studies: list[list[Decision]]) -> float:
    """The share of studies in which any comparison says better or worse."""
    return float(np.mean([any(one.verdict in (BETTER, WORSE) for one in study) for study in studies]))


def share_of(verdict: str, studies: list[list[Decision]]) -> float:
    return float(np.mean([one.verdict == verdict for study in studies for one in study]))


SCENARIOS = {
    "No difference, against lstm": Scenario(),
    "The same, on sotu": Scenario(dataset="sotu"),
    "No difference, against kneser-ney": Scenario(rivals=("kneser-ney",)),
    "No difference, against 3 baselines": Scenario(rivals=THREE),
    "A twin": Scenario(rivals=(MODEL,)),
    "A twin, 3 times as noisy": Scenario(rivals=(MODEL,), noisier=3),
    "A twin, 5 times as noisy": Scenario(rivals=(MODEL,), noisier=5),
    "A twin, 10 times as noisy": Scenario(rivals=(MODEL,), noisier=10),
    "A twin, with --margin 0": Scenario(rivals=(MODEL,), margin=0),
    "The same, 3 times as noisy": Scenario(rivals=(MODEL,), margin=0, noisier=3),
    "3 times as noisy, against 3 baselines": Scenario(rivals=THREE, noisier=3),
    "A twin that is 1% worse": Scenario(rivals=(MODEL,), percent=1),
    "2% better than lstm": Scenario(percent=-2),
    "4% better than lstm": Scenario(percent=-4),
    "4% better than lstm, on sotu": Scenario(dataset="sotu", percent=-4),
    "4% better than lstm, 3 times as noisy": Scenario(percent=-4, noisier=3),
    "4% better than kneser-ney": Scenario(rivals=("kneser-ney",), percent=-4),
    "4% better than 3 baselines": Scenario(rivals=THREE, percent=-4),
    "10% better than lstm": Scenario(percent=-10),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000, help="simulated studies for each line")
    arguments = parser.parse_args()
    if arguments.trials < 1:
        parser.error("--trials must be 1 or more")
    simulation = Simulation(shipped_records())
    noise = simulation.noise
    print(f"Seeds differ by {noise.whole:.4f} nats, or {noise.share:.2%} of the loss (df {noise.freedom}).\n")
    lines = []
    for name, scenario in SCENARIOS.items():
        studies = simulation.studies(scenario, arguments.trials)
        found = share_of(BETTER, studies) if scenario.percent < 0 else called_different(studies)
        seeds = np.array([max(one.seeds for one in study) for study in studies])
        shares = found, share_of(EQUIVALENT, studies), np.mean(seeds <= 3)
        lines.append([name, *(f"{share:.1%}" for share in shares), f"{seeds.mean():.1f}"])
    for called, is_gain in (("Called better or worse", False), ("Called better", True)):
        header = ["The truth", called, "Equivalent", "Over by 3 seeds", "Mean seeds"]
        chosen = [line for line in lines if (SCENARIOS[line[0]].percent < 0) == is_gain]
        print(TextTable(header, "lrrrr", chosen).as_markdown(), end="\n\n")


if __name__ == "__main__":
    main()
