"""The baselines' tuned settings, shipped with the trials that found them. `make presets` writes the file."""

import functools
import json
import math
from typing import Any

from benchmark.allowances import LARGE_CORPUS
from benchmark.common.paths import ROOT
from benchmark.datamodules.storage.prepared import Prepared
from benchmark.planning.cell import Cell, data_info
from benchmark.records.record import DataInfo

PRESETS_FILE = ROOT / "configs" / "presets.json"


@functools.cache
def shipped_searches() -> list[dict[str, Any]]:
    return json.loads(PRESETS_FILE.read_bytes())


def shipped_tuning(source: str, budget: str, tokenizer: str, context: str, data: DataInfo) -> dict[str, Any]:
    """The search that was made on this very data, or else on the corpus nearest in size. Empty if there is none."""
    tokens = data.tokens.get("train", 0)
    searches = [
        search
        for search in shipped_searches()
        if (search["model"], search["budget"], search["tokenizer"]) == (source, budget, tokenizer)
        and (search["data_digest"] == data.digest or 0 < tokens < LARGE_CORPUS)
    ]
    if not searches:
        return {}
    search = min(
        searches, key=lambda each: (each["data_digest"] != data.digest, abs(math.log(each["tokens"] / tokens)))
    )
    here = search["data_digest"] == data.digest and context == "document"
    dataset = search["dataset"] if here else f"{search['dataset']} ({search['split']} split)"
    return search["tuning"] | {"dataset": dataset, "shipped": True}


def best_trial(tuning: dict[str, Any]) -> dict[str, Any]:
    finished = [trial for trial in tuning.get("trials", []) if trial["valid_loss"] is not None]
    return min(finished, key=lambda trial: trial["valid_loss"], default={"settings": {}, "valid_loss": None})


def best_settings(tuning: dict[str, Any]) -> dict[str, Any]:
    return best_trial(tuning)["settings"]


def starting_settings(model_class: Any, cell: Cell, data: Prepared) -> dict[str, Any]:
    """A baseline's tuned settings. A plug-in that takes a baseline's presets takes those of them that it shares."""
    if not (baseline := getattr(model_class, "presets_from", None)):
        return best_settings(cell.tuning)
    tuning = shipped_tuning(baseline, cell.shown_budget, cell.tokenizer, cell.context, data_info(data))
    return {name: value for name, value in best_settings(tuning).items() if name in model_class.presets[cell.budget]}
