"""What a study asks once it has its verdict: whether a cache would do as well, and about context and scale."""

from dataclasses import replace

from benchmark.planning.cell import ModelSpec
from benchmark.planning.context_plan import default_lengths
from benchmark.planning.plan import is_done
from benchmark.planning.presets import best_settings
from benchmark.records import checkpoints
from benchmark.records.store import Store
from benchmark.stats.context import context_curves
from benchmark.stats.ladder import gather_ladders
from benchmark.studies.experiment import Experiment
from benchmark.studies.ladder import run_ladder
from benchmark.studies.report import Findings
from benchmark.studies.rounds import Study


def gather_findings(study: Study, with_ladder: bool) -> tuple[Findings, bool]:
    """And False if time ran out. A failure here leaves a gap in the report, and the verdict stands."""
    findings = Findings(study.decisions)
    finished = _add_cache_and_context(study, findings) and (not with_ladder or _add_ladder(study, findings))
    return findings, finished


def _add_cache_and_context(study: Study, findings: Findings) -> bool:
    experiment, lengths = study.experiment, default_lengths(study.experiment.data, study.experiment.grid.context)
    seeds = [max(1, decision.seeds, len(decision.model.runs)) for decision in study.decisions]
    cached = [(spec.with_control("cache"), n) for spec, n in zip(study.compared, [max(seeds), *seeds], strict=True)]
    limited = [(replace(spec, context_length=length), 1) for spec in study.compared for length in lengths]
    rows = [row for row in (*cached, *limited) if not _needs_training(experiment, *row)]
    findings.gaps += dict.fromkeys(
        f"{spec.base.name} has a result here but no weights, so some of its evidence is missing. For that, repeat the "
        "study in a new --out, without --published-baselines."
        for spec, count in (*cached, *limited)
        if spec.base and (spec, count) not in rows
    )
    outcome = experiment.run(rows)
    if outcome.unfinished:
        return False
    failures = [record for record in outcome.failures if record.control]
    findings.gaps += dict.fromkeys(f"{record.name} has no score. {record.cause}" for record in failures)
    usable = {spec.name for spec, _ in rows if spec.control} - {record.name for record in failures}
    (ours, _), *others = cached
    findings.cached = [study.decide(ours, spec, n) if {ours.name, spec.name} <= usable else None for spec, n in others]
    findings.context = next(iter(context_curves(outcome.records)), None)
    return True


def _needs_training(experiment: Experiment, spec: ModelSpec, seeds: int) -> bool:
    """Whether a result that the verdict rests on would have to be replaced, since its weights are not here."""
    store = Store(experiment.out)
    return any(
        checkpoints.condition(experiment.out, cell.base_slot, cell.base_key) != "sound"
        for cell in experiment.cells(spec, seeds)
        if not (cell.key in experiment.published_keys or is_done(cell, store))
    )


def _add_ladder(study: Study, findings: Findings) -> bool:
    specs = [spec for spec in study.compared if spec.kind == "neural"]
    tuned = [best_settings(study.experiment.records(spec, 1)[0].tuning) if spec.search else {} for spec in specs]
    if len(specs) == 1 and study.model.model != "transformer":
        findings.gaps.append("A count model has no sizes, so on the ladder transformer stands in for it.")
        specs, tuned = [*specs, ModelSpec("transformer", "transformer")], [*tuned, {}]
    records, finished = run_ladder(study.experiment, specs, starts=tuned)
    findings.ladders = next(iter(gather_ladders(records)), None)
    return finished
