"""Turns `--model`, `--set` and `--config` into the rows of a run."""

import itertools
import re
import tomllib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmark.board.record import Record
from benchmark.common.formatting import suggestion
from benchmark.common.paths import ROOT
from benchmark.common.text import TextFile
from benchmark.errors import UsageError
from benchmark.planning.cell import ModelSpec
from benchmark.registry.builtin import built_ins
from benchmark.registry.plugins import entry_points, identify, model_file

SHIPPED_CONFIGS = ROOT / "configs"
_MOST_ROWS = 500


def shipped_configs() -> dict[str, ModelSpec]:
    return {row.model: row for path in sorted(SHIPPED_CONFIGS.glob("*.toml")) for row in read_config(path)}


def read_config(path: Path) -> list[ModelSpec]:
    """Each TOML table is a row: its name, its `model`, and that model's settings."""
    try:
        tables = tomllib.loads("".join(TextFile(path).lines()))
    except OSError as error:
        raise UsageError(f"Cannot read the config {path} ({error.strerror}). Check the path.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(
            f'The config {path} is not TOML: {error}. Write [my-row], then lines such as model = "lstm" and '
            "tied = false: text in straight quotes, flags in lower case, and paths with /."
        ) from None
    if not tables:
        raise UsageError(f'The config {path} names no row. Write [my-row], then model = "lstm", then its settings.')
    rows = []
    for name, table in tables.items():
        if not isinstance(table, dict) or not isinstance(table.get("model"), str):
            raise UsageError(
                f"In {path}, '{name}' is not a table with a model. Write [{name}], then model = \"lstm\". "
                'A name with a dot needs quotes, as in ["lr-0.1"].'
            )
        if name in built_ins() or not name.strip():
            raise UsageError(f"In {path}, a row cannot be named '{name}'. Give it a name of its own.")
        settings = {key: value for key, value in table.items() if key != "model"}
        for key, value in settings.items():
            if not isinstance(value, int | float | str):
                raise UsageError(f"In {path}, {name}.{key} must be one number, flag or text. For a sweep, use --set.")
        if isinstance(settings.get("vectors"), str) and settings["vectors"]:
            settings["vectors"] = str(path.parent / Path(settings["vectors"]).expanduser())
        rows.append(ModelSpec(name, identify(table["model"], base=path.parent)[1], settings))
    return rows


def choose_specs(
    everything: bool, models: Sequence[str], configs: Sequence[str], assignments: Sequence[str], trials: int
) -> list[ModelSpec]:
    shipped = shipped_configs()
    configured = [
        row for text in configs for row in ([shipped[text]] if text in shipped else _config_file(text, shipped))
    ]
    known = shipped | {row.model: row for row in configured}
    named = [known.get(text) or ModelSpec(*identify(text, known)) for text in models]
    narrowed = any(row.model in built_ins() for row in named)
    defaults = (
        [ModelSpec(*identify(name)) for name in [*built_ins(), *entry_points()]] if everything and not narrowed else []
    )
    rows: dict[str, ModelSpec] = {}
    for row in [*defaults, *named, *configured]:
        if rows.setdefault(row.model, row) != row:
            raise UsageError(f"Two different models are called {row.model}. Rename one, or name it with --config.")
    sweeps = _parse_assignments(assignments, rows)
    return [_with_vectors(variant) for row in rows.values() for variant in _variants(row, sweeps[row.model], trials)]


def row_name(text: str, records: Sequence[Record]) -> str:
    """A stored plug-in may be named as it was to `run`, but another file's result must not answer for it."""
    path, marker, name = text.rpartition(".py:")
    if not marker or any(record.name == text for record in records):
        return text
    class_name = re.split(r"[\[@]", name)[0]
    wanted = Path(f"{path}.py").expanduser().resolve()
    for record in records:
        if record.model == class_name and (file := model_file(record.source)) != wanted:
            raise UsageError(
                f"The row {class_name} was trained from {file or record.source}, not {wanted}. "
                "To keep two models of one name apart, name them with --config."
            )
    return name


def _config_file(text: str, shipped: dict[str, ModelSpec]) -> list[ModelSpec]:
    if not Path(text).exists():
        raise UsageError(
            f"There is no config file {text}, and no shipped config of that name. {suggestion(text, shipped)}"
        )
    return read_config(Path(text))


def _parse_assignments(assignments: Sequence[str], rows: dict[str, ModelSpec]) -> dict[str, dict[str, list[Any]]]:
    sweeps: dict[str, dict[str, list[Any]]] = {name: {} for name in rows}
    for text in assignments:
        target, equals, values = text.partition("=")
        model, _, key = target.strip().rpartition(".")
        if not (equals and model and key):
            raise UsageError(f"--set {text} is not MODEL.KEY=VALUE. For example: --set kneser-ney.order=3")
        if model not in rows:
            advice = f"Add --model {model}." if model in built_ins() else suggestion(model, rows)
            raise UsageError(f"--set {text} names a model that is not in this run. {advice}")
        parsed = [values] if key == "vectors" and Path(values).is_file() else list(map(_value, values.split(",")))
        sweeps[model][key] = list({repr(value): value for value in [*sweeps[model].get(key, []), *parsed]}.values())
    return sweeps


def _value(text: str) -> Any:
    text = text.strip()
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.fullmatch(r"[-+]?\d[\d_]*", text):
        return int(text.replace("_", ""))
    return float(text) if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text) else text


def _variants(row: ModelSpec, sweep: dict[str, list[Any]], trials: int) -> list[ModelSpec]:
    keys = sorted(sweep)
    combinations = list(itertools.islice(itertools.product(*(sweep[key] for key in keys)), _MOST_ROWS + 1))
    if len(combinations) > _MOST_ROWS:
        raise UsageError(f"The sweep over {row.model} makes more than {_MOST_ROWS} rows. Give fewer values.")
    variants = []
    for values in combinations:
        chosen = dict(zip(keys, values, strict=True))
        words = [f"{key}={_spelt(key, value)}" for key, value in chosen.items()]
        words += [f"tune={trials}"] if trials and row.kind == "neural" else []
        variants.append(replace(row, overrides=row.overrides | chosen, variant=",".join(words)))
    if len({variant.name for variant in variants}) < len(variants):
        raise UsageError(f"Two values in the sweep over {row.model} are spelt alike. Rename a file, or use --config.")
    return variants


def _spelt(key: str, value: Any) -> str:
    return Path(str(value)).name if key == "vectors" else str(value).lower() if isinstance(value, bool) else str(value)


def _with_vectors(row: ModelSpec) -> ModelSpec:
    """A worker elsewhere needs the vectors' whole path."""
    if not (vectors := row.overrides.get("vectors")):
        return row
    path = Path(str(vectors)).expanduser().resolve()
    if not path.is_file():
        raise UsageError(f"There is no file {path} for {row.model}.vectors. Give a word2vec or GloVe file.")
    return replace(row, overrides=row.overrides | {"vectors": str(path)})
