"""The board for programs: JSON and CSV."""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from typing import Any

from benchmark.board import captions, text_table
from benchmark.board.costs import COSTS, SIZES
from benchmark.board.literature import published_figures
from benchmark.records.record import FORMAT_VERSION, Place, json_safe
from benchmark.stats.ranking import RankedRow, Table
from benchmark.stats.rows import Row, to_bits, to_perplexity
from benchmark.stats.treatment import timed_together, tuning_label


def board_json(tables: Sequence[Table], files: list[str]) -> dict[str, Any]:
    return {
        "format": FORMAT_VERSION,
        "rows": [row_json(table, entry) for table in tables if table.is_primary for entry in table.entries],
        "tables": [_table_json(table) for table in tables],
        "files": files,
    }


def row_json(table: Table, entry: RankedRow) -> dict[str, Any]:
    row, record = entry.row, entry.row.first
    test = next(iter(row.scores()), None)
    low, high = row.interval() or (None, None)
    low_per_byte, high_per_byte = row.interval("bytes") or (None, None)
    names = ("name", "model", "variant", "kind", *Place._fields, "status", "cause")
    return json_safe(
        {
            **{name: getattr(record, name) for name in names},
            "table": table.stem,
            "rank": entry.rank,
            "stale": row.stale,
            "valid_perplexity": to_perplexity(row.loss("valid")),
            "test_perplexity": to_perplexity(row.loss()),
            "test_perplexity_low": rounded(to_perplexity(low)),
            "test_perplexity_high": rounded(to_perplexity(high)),
            "test_perplexity_seed_sd": captions.seed_spread(row, "tokens"),
            "train_perplexity": to_perplexity(row.loss("train")),
            "test_tokens": test and test.tokens,
            "zero_tokens": test and row.zero_tokens,
            "bits_per_token": to_bits(row.loss()),
            "bits_per_byte": to_bits(row.loss(per="bytes")),
            "bits_per_byte_low": rounded(to_bits(low_per_byte)),
            "bits_per_byte_high": rounded(to_bits(high_per_byte)),
            "word_perplexity": to_perplexity(row.loss(per="words")),
            "seeds": [run.seed for run in row.runs],
            "unit": test and test.unit,
            "units": test and len(test.unit_nats),
            "vocab_size": record.data and record.data.vocab_size,
            "unknown_rate": record.data and record.data.unknown_rate,
            **whole_means(row, SIZES),
            "train_seconds": row.mean("train_seconds"),
            "scored_tokens_per_second": captions.scoring_speed(row),
            "hardware": "; ".join(sorted({run.hardware for run in row.runs})),
            **{name: record.protocol.get(name) for name in ("window", "stride", "reset")},
            **{name: getattr(record, name) for name in ("precision", "trials", "baseline", "outside_data")},
            "adaptive": row.group == "adaptive",
            "published": row.published,
            "notes": captions.row_remarks(entry, with_notes=True),
            "width": row.width,
            "tuning": tuning_label(row) if record.kind == "neural" else None,
            "control": record.control or None,
            **whole_means(row, [field for field, column in COSTS.items() if not column.is_timed]),
            "uncounted_operations": record.uncounted_operations,
            **{field: row.mean(field) for field, column in COSTS.items() if column.is_timed},
        }
    )


def table_csv(table: Table) -> bytes:
    rows = [row_json(table, entry) for entry in table.entries]
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    for row in rows:
        if row["zero_tokens"]:  # an empty cell would read as a missing score
            row.update(test_perplexity=math.inf, bits_per_token=math.inf)
        writer.writerow({name: _csv_cell(value) for name, value in row.items()})
    return buffer.getvalue().encode()


def _table_json(table: Table) -> dict[str, Any]:
    return {
        "id": table.stem,
        "title": table.title,
        **table.key._asdict(),
        "tokenizer": table.key.tokenizer or None,
        "measure": "perplexity" if table.per == "tokens" else "bits_per_byte",
        "slice": table.budget.is_slice,
        "timed_together": timed_together(table.rows),
        "audit": table.data and json_safe(table.data.audit),
        "fallback_reason": table.data and table.data.fallback_reason,
        "ranks": [
            {"name": entry.row.name, "tokenizer": entry.row.first.tokenizer, "rank": entry.rank}
            for entry in table.entries
        ],
        "published_figures": [figure._asdict() for figure in published_figures(table)],
    }


def _csv_cell(value: Any) -> Any:
    if isinstance(value, list):
        value = "; ".join(map(str, value))
    return text_table.spreadsheet(value) if isinstance(value, str) else value


def whole_means(row: Row, fields: Iterable[str]) -> dict[str, int | None]:
    return {field: None if (mean := row.mean(field)) is None else round(mean) for field in fields}


def rounded(value: float | None, digits: int = 6) -> float | None:
    """The last digits of a bootstrap depend on the machine's matrix product."""
    return None if value is None else float(f"{value:.{digits}g}")
