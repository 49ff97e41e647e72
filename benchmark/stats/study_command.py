"""The command line that would settle a comparison."""

import argparse
import re
import shlex
from difflib import SequenceMatcher
from pathlib import PurePath

from benchmark.records.record import Record

# Where the data and the results are, and how the corpus is read. Only the row's own command line holds these.
KEPT_FLAGS = (
    "--data-dir", "--text-column", "--date-column", "--id-column", "--date-format", "--cuts", "--article-dates",
    "--encoding", "--vocab-size", "--split-column", "--allow", "--out",
)  # fmt: skip
_CHOSEN_BY_STUDY = ("lr", "input_scale", "weight_decay", "dropout", "epochs")


def study_command(a: Record, b: Record) -> str | None:
    """None for rows that `study` cannot set against each other."""
    model, rival = (b, a) if b.kind == "neural" and (a.kind != "neural" or a.baseline > b.baseline) else (a, b)
    trainable = model.kind == "neural" and rival.kind in ("neural", "count") and not (a.control or b.control)
    if not trainable or _typed(model) == _typed(rival) or model.tokenizer != rival.tokenizer:
        return None
    given = _flags_of(model)
    dataset = _typed_dataset(model.dataset, given["--dataset"])
    words = ["pplboard", "study", _typed(model), "--against", _typed(rival), "--dataset", dataset]
    for record in (model, rival):
        chosen_by_study = (*_CHOSEN_BY_STUDY, record.width_setting or "width")
        for name, value in record.overrides.items():
            if name not in chosen_by_study:
                words += ["--set", f"{_typed(record)}.{name}={value}"]
    for flag, value, usual in (
        ("--split", model.split, ["strict"]),
        ("--tokenizer", model.tokenizer, ["word"]),
        ("--budget", model.budget, ["quick", "smoke", "recipe"]),
        ("--context", model.context, ["document"]),
    ):
        if value not in usual:
            words += [flag, value]
    for flag in KEPT_FLAGS:
        if given[flag]:
            words += [flag, given[flag][-1]]
    return shlex.join(words)


def _typed(record: Record) -> str:
    """The model as a user gives it."""
    return re.sub(r"^(layer:|)(entry|module):", r"\1", record.source).replace("/./", "/") or record.model


def _flags_of(record: Record) -> dict[str, list[str]]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for flag in ("--dataset", *KEPT_FLAGS):
        parser.add_argument(flag, dest=flag, action="append", default=[])
    return vars(parser.parse_known_args([] if record.published else shlex.split(record.command))[0])


def _typed_dataset(name: str, given: list[str]) -> str:
    """A user's corpus is given by its path, and named after the end of that path."""
    name = re.sub(r"-vocab\d+$", "", name)

    def likeness(text: str) -> tuple[bool, bool, float]:
        return text == name, text.endswith(name), SequenceMatcher(None, PurePath(text).stem, name).ratio()

    return max(given, key=likeness, default=name)
