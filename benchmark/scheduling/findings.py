"""What a study asks once it has its verdict: whether a cache would do as well, and about context and scale."""

from dataclasses import replace

from benchmark.board.stats.context import context_curves
from benchmark.board.stats.ladder import gather_ladders
from benchmark.board.stats.sequential import Decision
from benchmark.board.views.report import Findings
from benchmark.planning.context_plan import default_lengths
from benchmark.planning.presets import best_settings
from benchmark.scheduling.ladder import run_ladder
from benchmark.scheduling.study import Study


def gather_findings(study: Study, with_ladder: bool) -> tuple[Findings, bool]:
    """And False if time ran out. A failure here leaves a gap in the report, and the verdict stands."""
    experiment, (model, *baselines), findings = study.experiment, study.compared, Findings(study.decisions)
    seeds = [max(1, decision.seeds, len(decision.model.runs)) for decision in study.decisions]
    cached = [(spec.with_control("cache"), n) for spec, n in zip(study.compared, [max(seeds), *seeds], strict=True)]
    lengths = default_lengths(experiment.data, experiment.grid.context)
    limited = [(replace(spec, context_length=length), 1) for spec in study.compared for length in lengths]
    outcome = experiment.run([*cached, *limited])
    if outcome.unfinished:
        return findings, False

    failures = [record for record in outcome.failures if record.control]
    findings.gaps += dict.fromkeys(f"{record.name} has no score. {record.cause}" for record in failures)
    failed = {record.name for record in failures}

    def with_caches(number: int) -> Decision | None:
        (ours, _), (theirs, count) = cached[0], cached[1 + number]
        return None if failed & {ours.name, theirs.name} else study.decide(ours, theirs, count)

    findings.cached = [with_caches(number) for number in range(len(baselines))]
    findings.context = next(iter(context_curves(outcome.records)), None)
    if not with_ladder:
        return findings, True
    specs = [spec for spec in (model, *baselines) if spec.kind == "neural"]
    if len(specs) < len(study.compared):
        findings.gaps.append("A count model has no sizes, and is left off the ladder.")
    tuned = [best_settings(experiment.records(spec, 1)[0].tuning) if spec.search else {} for spec in specs]
    records, finished = run_ladder(experiment, specs, starts=tuned)
    findings.ladders = next(iter(gather_ladders(records)), None)
    return findings, finished
