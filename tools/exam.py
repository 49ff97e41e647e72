"""Puts changes whose effect at scale is published through `study`, and writes how often it agrees.

python -m tools.exam [the flags of `study`]

At the default setting it writes leaderboards/exam.json, which every report quotes; at any other, exam.json under --out.
"""

import argparse
from typing import NamedTuple

import msgspec
import numpy as np

from benchmark.api.study import StudyOptions, plan_study
from benchmark.board import exam
from benchmark.cli import options
from benchmark.common.paths import ROOT
from benchmark.scheduling.refresh import refresh_board
from benchmark.studies.sequential import Decision, sentence

FILE, BOARD = ROOT.parent / "docs" / "examples" / "variants.py", ROOT.parent / "leaderboards"
RELU, NO_CONV = f"mlp:{FILE}:ReLU", "transformer[conv=0]"
BARE = "attention_alibi=false,conv=0"  # so that nothing else tells positions apart
NO_DECAY = f"gated-deltanet[mixer={FILE}:DeltaNet,mixer.short_conv=false]"
_MOST_SEEDS = 3  # a sign needs fewer than a verdict near the margin does; --seeds raises it


class Pair(NamedTuple):
    change: str
    kind: str
    model: str
    against: str
    evidence: str
    expected: str = "better"


PAIRS = (
    Pair("SwiGLU for ReLU", "activations", "transformer[network=swiglu]", RELU, "0.041 nats at 223M (Shazeer 2020)"),
    Pair("rotary for learned positions", "positions", f"transformer[{BARE}]", f"transformer[{BARE},positions=learned]",
         "0.050 nats at 125M (EleutherAI)"),
    Pair("a short convolution before attention", "convolutions", "transformer", NO_CONV, "0.023 nats (Marin 7585)"),
    Pair("a gate on attention's output", "gates", f"layer:{FILE}:OutputGate", "transformer",
         "perplexity 5.76 against 6.03 at 15B (Qwen)"),
    Pair("a norm on queries and keys", "norms", f"layer:{FILE}:QKNorm", "transformer", "0.020 nats (Marin 7423)"),
    Pair("decay in DeltaNet", "gates", "gated-deltanet", NO_DECAY,
         "perplexity 27.35 against 30.87 at 400M (arXiv 2412.06464)"),
    Pair("a hybrid for its pure recurrence", "kinds of mixer", "hybrid", "gated-deltanet",
         "perplexity 16.07 against 16.42 at 1.3B (arXiv 2412.06464)"),
    Pair("Mamba-2 for an elementwise recurrence", "kinds of mixer", "mamba2", "mingru",
         "perplexity 28.20 against HGRN2's 30.57 (arXiv 2503.02130)"),
    Pair("a Transformer for an LSTM", "kinds of mixer", "transformer", "lstm", "Kaplan et al. 2020, figure 7"),
    Pair("mixer and MLP in turn, for both at once", "the block's layout", "transformer", f"{FILE}:Parallel",
         "Marin 5932, and PaLM at 8B"),
    Pair("normalisation for ReZero", "norms", "transformer", f"{FILE}:ReZero", "0.101 nats (Narang et al. 2021)"),
    Pair("GELU for ReLU", "activations", f"mlp:{FILE}:GELU", RELU, "0.002 nats (Shazeer 2020)", "equivalent"),
    Pair("Gated DeltaNet for Mamba-2", "kinds of mixer", "gated-deltanet", "mamba2",
         "perplexity 16.42 against 16.56 at 1.3B (arXiv 2412.06464)", "equivalent"),
)  # fmt: skip


def item_of(pair: Pair, decision: Decision) -> exam.Item:
    model, baseline = decision.model, decision.baseline
    tokens = model.unit_sizes("tokens")
    return exam.Item(
        **pair._replace(model=model.name, against=baseline.name)._asdict(),
        verdict=decision.verdict,
        **{name: round(getattr(decision, name), 3) for name in ("percent", "percent_low", "percent_high")},
        seed_differences=np.subtract(model.seed_losses(), baseline.seed_losses()).round(5).tolist(),
        document_differences=((model.unit_nats() - baseline.unit_nats()) / tokens).round(5).tolist(),
        document_tokens=tokens,
        baseline_loss=round(baseline.loss() or 0, 5),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    options.add_flags(parser, StudyOptions)
    flags = {"out": "runs/exam"} | vars(parser.parse_args())
    studies = [plan_study([pair.model], StudyOptions.of(flags | {"against": [pair.against]})) for pair in PAIRS]
    experiment, items = studies[0].experiment, []
    # What is sure to be needed goes in a few plans, which keeps every worker busy. No seed then waits for a trial.
    experiment.run([(task, 1) for study in studies for task in study.searches.first()])
    for seeds in (1, studies[0].least_seeds):
        experiment.run([(task, seeds) for study in studies for task in study.likely_tasks()])
    for pair, study in zip(PAIRS, studies, strict=True):
        if pair.expected == "better":  # a tie goes on to its verdict, since few seeds would flatter it
            study.most_seeds = max(study.least_seeds, _MOST_SEEDS)
        if not study.run():
            raise SystemExit("Time is up. The same command goes on from here.")
        print(sentence(decision := study.decisions[0]), flush=True)
        items.append(item_of(pair, decision))
    taken, usual = exam.Exam(decision.model.first.place._asdict(), items), StudyOptions()
    is_usual = all(
        taken.setting[name] == getattr(usual, name) for name in ("dataset", "tokenizer", "budget", "context")
    )
    content = msgspec.json.format(msgspec.json.encode(taken), indent=1) + b"\n"
    out = BOARD if is_usual else experiment.out
    for path in [out / exam.FILE, *([exam.SHIPPED] if is_usual else [])]:
        path.write_bytes(content)
    refresh_board(out)
    print(f"\n{exam.section(taken).as_text()}")


if __name__ == "__main__":
    main()
