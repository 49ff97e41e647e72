"""The command line that would settle a comparison."""

import shlex

from benchmark.budgets import study_defaults
from benchmark.common.source import Source, split_prefix
from benchmark.records.record import TUNED_SETTINGS, Record


def study_command(a: Record, b: Record) -> str | None:
    """None for rows that `study` cannot set against each other."""
    model, rival = (b, a) if b.kind == "neural" and (a.kind != "neural" or a.baseline > b.baseline) else (a, b)
    trainable = model.kind == "neural" and rival.kind in ("neural", "count") and not (a.control or b.control)
    if not trainable or _typed(model) == _typed(rival) or model.tokenizer != rival.tokenizer:
        return None
    request = {} if model.published else model.request
    words = ["pplboard", "study", _typed(model), "--against", _typed(rival)]
    words += ["--dataset", request.get("dataset", model.dataset)]
    flags = model.place._asdict() | request | ({"match": model.match} if model.match else {})
    if model.allowance.is_slice or model.allowance.is_recipe:  # neither can give a verdict
        del flags["budget"]
    usual = study_defaults(model.dataset) | {"split": "strict"}
    for name, value in flags.items():
        if name not in ("dataset", "context") and value != usual.get(name):
            words += [f"--{name.replace('_', '-')}", str(value)]
    return shlex.join(words)


def _typed(record: Record) -> str:
    """With the settings of its architecture. Its size and tuning are left to the study."""
    chosen_by_study = (*TUNED_SETTINGS, "epochs", record.width_setting or "width")
    settings = {name: value for name, value in record.overrides.items() if name not in chosen_by_study}
    settings |= {slot: split_prefix(Source.parse(text).typed)[1] for slot, text in record.parts.items()}
    inside = ",".join(f"{name}={value}" for name, value in settings.items())
    return (Source.parse(record.source).typed or record.model) + (f"[{inside}]" if inside else "")
