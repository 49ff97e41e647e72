"""What a careless split is worth: one model and one test set, under three training sets of equal size."""

import math
from pathlib import Path
from typing import Any

from benchmark.board import captions, text_table
from benchmark.board.charts import Chart
from benchmark.board.contemporary import ContemporarySection
from benchmark.board.palette import COLOURS
from benchmark.board.text_table import TextTable
from benchmark.common import formatting
from benchmark.common.files import json_bytes, write_atomic
from benchmark.common.formatting import NONE
from benchmark.errors import BoardError
from benchmark.records.record import Record, exp_or_inf, json_safe
from benchmark.stats.comparison import BETTER, UNCLEAR, WORSE, measured_verdict, paired_difference
from benchmark.stats.intervals import Difference
from benchmark.stats.ranking import dataset_label
from benchmark.stats.rows import Row, to_percent

CONDITIONS = {
    "past": "the past alone",
    "period": "with other articles of the test's period",
    "articles": "with other sentences of the test's articles",
}
_EFFECTS = {BETTER: "clearly lower", WORSE: "clearly higher", UNCLEAR: UNCLEAR}
_SHADES = {"past": COLOURS["kneser-ney"], "period": COLOURS["lstm"], "articles": COLOURS["transformer"]}


def leakage_report(records: dict[str, Record], folder: Path, by_source: ContemporarySection | None = None) -> str:
    """From a record for each condition, writes leakage.md, .json and a figure. Returns the same for a terminal."""
    for name, record in records.items():
        if record.status != "ok":
            raise BoardError(f"The run on {name!r} is {record.status} ({record.cause}). Mend that, and run it again.")
    rows = {name: Row([records[name]]) for name in CONDITIONS}
    past = rows["past"]
    differences = {name: paired_difference(row, past, "tokens") for name, row in rows.items() if row is not past}
    conditions = {name: _condition_json(row, differences.get(name)) for name, row in rows.items()}
    lines = []
    for name, row in rows.items():
        score = captions.score_cells(row.loss(), row.interval())
        change = captions.change_cells(*differences.get(name, (None, None)))
        lines.append([CONDITIONS[name], *score, *change, conditions[name]["effect"] or NONE])
    header = ["Trained on", "Test perplexity", "95% interval", "Change", "Paired 95% interval", "Effect"]
    grid, remarks = TextTable(header, "lrrrrl", lines), _remarks(past)
    title, subtitle = "What a careless split is worth", f"{past.name} on {dataset_label(past.first)}"

    points = [_point(name, row, differences.get(name)) for name, row in rows.items()]
    chart = Chart("leakage", title, {"points": points}, "Bars are 95% intervals.")
    chart.save(folder / "leakage.png")
    page = [f"# {title}", text_table.markdown(f"{subtitle}. {remarks}"), grid.as_markdown()]
    page.append(chart.as_markdown("leakage.png"))
    printed = [formatting.one_line(f"{title}: {subtitle}"), grid.as_text(), remarks]
    if by_source:
        page += [f"## {by_source.title}", text_table.markdown(by_source.remarks), by_source.table.as_markdown()]
        printed += ["", by_source.title, by_source.table.as_text(), by_source.remarks]
    write_atomic(folder / "leakage.md", ("\n\n".join(page) + "\n").encode())
    report = {name: getattr(past.first, name) for name in ("name", "dataset", "tokenizer", "budget")}
    report |= {
        "test_tokens": past.scores()[0].tokens,
        "conditions": conditions,
        "control": by_source and by_source.json,
    }
    write_atomic(folder / "leakage.json", json_bytes(json_safe(report)))
    return "\n".join(printed)


def _remarks(past: Row) -> str:
    score = past.scores()[0]
    remarks = [f"All three are scored on the same {score.tokens:,} tokens, in {len(score.unit_nats):,} {score.unit}."]
    remarks.append("A lower perplexity here is not a better model: it is what the leak is worth.")
    if past.seeded:
        remarks.append("Each was trained with one seed, so the paired intervals add the baselines' seed noise.")
    if past.zero_tokens:
        remarks.append("This model gives some tokens probability zero; choose a smoothed one.")
    return " ".join(remarks)


def _condition_json(row: Row, paired: Difference | None) -> dict[str, Any]:
    difference, bounds = paired or (None, None)
    effect = _EFFECTS[measured_verdict(*paired) if bounds else UNCLEAR] if paired else None
    own = row.interval()
    return {
        "test_perplexity": row.scores()[0].perplexity,
        "interval": own and [exp_or_inf(end) for end in own],
        "zero_tokens": row.zero_tokens,
        "train_tokens": row.data.tokens.get("train"),
        "difference_nats": difference,
        "difference_interval": bounds,
        "effect": effect,
    }


def _point(name: str, row: Row, paired: Difference | None) -> dict[str, Any]:
    scores = [exp_or_inf(loss) for loss in (row.scores()[0].loss, *(row.interval() or ()))]
    changes = [to_percent(end) for end in (paired[0], *(paired[1] or ()))] if paired else []
    return {
        "label": CONDITIONS[name],
        "colour": _SHADES[name],
        "perplexity": scores if all(map(math.isfinite, scores)) else [],
        "change": changes if all(map(math.isfinite, changes)) and not row.zero_tokens else [],
    }
