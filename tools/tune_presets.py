"""Ships the searches of a finished `run --tune search` as the baselines' presets.

python -m tools.tune_presets OUT
"""

import argparse
import json
from pathlib import Path

from benchmark.planning.presets import PRESETS_FILE, best_settings, shipped_searches
from benchmark.planning.staleness import stale_keys
from benchmark.records.store import Store


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the run's --out")
    records = Store(parser.parse_args().out).load()
    stale, place = stale_keys(records), ("model", "budget", "tokenizer", "dataset", "split")
    searches = {(*(search[name] for name in place), *search["contexts"]): search for search in shipped_searches()}
    for record in records:
        as_shipped = record.baseline and not record.overrides and record.context != "stream"
        if as_shipped and record.trials and record.tuning.get("converged") and record.data and record.key not in stale:
            search = {name: getattr(record, name) for name in place}
            # The Transformer reads the same rows under both.
            contexts = ["document", "window"] if record.model == "transformer" else [record.context]
            searches[(*search.values(), *contexts)] = search | {
                "data_digest": record.data.digest,
                "tokens": record.data.tokens["train"],
                "contexts": contexts,
                "tuning": record.tuning,
            }
            print(f"{record.model} on {record.dataset}: {best_settings(record.tuning)}")
    PRESETS_FILE.write_text(json.dumps([searches[key] for key in sorted(searches)], indent=1) + "\n")


if __name__ == "__main__":
    main()
