"""Turns `--model`, `--set` and `--config` into the models of a run."""

import itertools
import re
import tomllib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmark.common.formatting import suggestion
from benchmark.common.paths import ROOT
from benchmark.common.text import TextFile
from benchmark.errors import UsageError
from benchmark.planning.cell import CONTROLS, ModelSpec
from benchmark.planning.names import claim_name
from benchmark.records.record import Record
from benchmark.records.store import Store
from benchmark.registry.builtin import built_ins
from benchmark.registry.plugins import entry_points, identify, model_file

SHIPPED_CONFIGS = ROOT / "configs"
_MOST_ROWS = 500
_WITH_CONTROL = re.compile(rf"(?P<model>.+)\+(?P<control>{'|'.join(CONTROLS)})(?P<variant>\[.*\]|)")


def shipped_configs() -> dict[str, ModelSpec]:
    return {spec.model: spec for path in sorted(SHIPPED_CONFIGS.glob("*.toml")) for spec in read_config(path)}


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
    specs = []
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
        specs.append(ModelSpec(name, identify(table["model"], base=path.parent)[1], settings))
    return specs


def choose_specs(
    everything: bool,
    models: Sequence[str],
    configs: Sequence[str],
    assignments: Sequence[str],
    tune: int | str,
    out: Path | None = None,
    window: int | None = None,
) -> list[ModelSpec]:
    """With `out`, classes that share a name get the names that tell them apart on that board."""
    shipped = shipped_configs()
    configured = [spec for text in configs for spec in _named_config(text, shipped)]
    known = shipped | {spec.model: spec for spec in configured}
    typed: dict[str, ModelSpec] = {}
    controls: dict[str, list[str]] = defaultdict(list)  # by model
    stored = []
    narrowed = False
    for text in models:
        text, control = (text, "") if text in known else _without_control(text)
        if control and text not in known and (row := _stored_row(text, out)):
            if window or tune:
                raise UsageError(f"{text} is a stored row, which --window and --tune cannot change. Give its file.")
            stored.append(row.with_control(control))
            continue
        spec = typed[text] = known.get(text) or _named_apart(ModelSpec(*identify(text, known)), out)
        controls[spec.model] += [control] if control else []
        narrowed |= spec.model in built_ins() and not control
    named = list(typed.values())
    defaults = [ModelSpec(*identify(name)) for name in [*built_ins(), *entry_points()] if everything and not narrowed]
    specs: dict[str, ModelSpec] = {}
    for spec in [*defaults, *named, *configured]:
        if specs.setdefault(spec.model, spec) != spec:
            raise UsageError(f"Two different models are called {spec.model}. Rename one, or name it with --config.")
    sweeps = _parse_assignments(assignments, specs, typed)
    for spec in specs.values():
        if window and spec.kind == "neural" and spec.source != "feedforward":  # whose window is its input layer's size
            sweeps[spec.model].setdefault("window", [window])
    rows = [_with_vectors(variant) for spec in specs.values() for variant in _variants(spec, sweeps[spec.model], tune)]
    rows += [row.with_control(control) for row in rows for control in dict.fromkeys(controls[row.model])] + stored
    for row in rows:
        if row.control and (row.kind == "pretrained" or (row.control, row.kind) == ("dynamic", "count")):
            served = "neural models" if row.control == "dynamic" else "models"
            raise UsageError(f"There is no {row.model}: +{row.control} is for the {served} that are trained here.")
    return rows


def _without_control(text: str) -> tuple[str, str]:
    match = _WITH_CONTROL.fullmatch(text)
    if match and _WITH_CONTROL.fullmatch(match["model"]):
        raise UsageError(f"{text} has two controls. Give each its own --model.")
    return (match["model"] + match["variant"], match["control"]) if match else (text, "")


def _stored_row(name: str, out: Path | None) -> ModelSpec | None:
    """A control may be added to a row by its name on the board, such as `Mine[tuned]`."""
    if out is None or name in (*built_ins(), *entry_points()) or (":" in name and "[" not in name):
        return None
    records = [record for record in Store(out).load() if record.name == name and record.kind in ("count", "neural")]
    return ModelSpec.of(max(records, key=lambda record: record.created)) if records else None


def _named_apart(spec: ModelSpec, out: Path | None) -> ModelSpec:
    if out is None or not (file := model_file(spec.source)):
        return spec
    taken = {spec.model: ROOT} if spec.model in (*built_ins(), *entry_points(), *shipped_configs()) else {}
    for record in Store(out).load():  # version 0.1.0 wrote no claims, so its rows go by the path within the project
        same_path = record.source.partition("/./")[2] == spec.source.partition("/./")[2]
        if record.model == spec.model and not same_path and (other := model_file(record.source)):
            taken.setdefault(spec.model, other)
    return replace(spec, model=claim_name(out, spec.model, file, f":{spec.model}", taken))


def row_name(text: str, records: Sequence[Record]) -> str:
    """A stored plug-in may be named as it was to `run`, but another file's result must not answer for it."""
    if (match := _WITH_CONTROL.fullmatch(text)) and all(record.name != text for record in records):
        model, bracket, variant = row_name(match["model"], records).partition("[")
        return f"{model}+{match['control']}{bracket}{variant}{match['variant']}"
    text = text.removeprefix("layer:")
    dotted = re.match(r"(?!hf:|scratch:)([\w.]+(?<!\.py)):\w+", text)
    if dotted and not any(text.startswith(record.model) for record in records if ":" in record.model):
        text = f"{model_file(identify(dotted[0])[1])}{text.removeprefix(dotted[1])}"
    path, marker, name = text.rpartition(".py:")
    if not marker:
        return text
    class_name = re.split(r"[\[@]", name)[0]
    wanted = Path(f"{path}.py").expanduser().resolve()
    files = {record.model: model_file(record.source) for record in records if is_called(record.model, class_name)}
    for model, file in files.items():
        if file == wanted:
            return model + name.removeprefix(class_name)
    if any(text.startswith(record.model) for record in records if ".py:" in record.model):
        return text
    if files:
        raise UsageError(f"No row was trained from {wanted}. Run it first, or name {' or '.join(files)}.")
    return name


def is_called(model: str, name: str) -> bool:
    """A plug-in that is `v2.py:Mine` on the board still answers to `Mine`."""
    return model == name or model.endswith(f".py:{name}")


def _named_config(text: str, shipped: dict[str, ModelSpec]) -> list[ModelSpec]:
    if text not in shipped and not Path(text).exists():
        raise UsageError(f"There is no config file or shipped config {text}. {suggestion(text, shipped)}")
    return [shipped[text]] if text in shipped else read_config(Path(text))


def _parse_assignments(
    assignments: Sequence[str], specs: dict[str, ModelSpec], typed: dict[str, ModelSpec]
) -> dict[str, dict[str, list[Any]]]:
    """A model may be named as its row is, or as it was `typed` after --model."""
    sweeps: dict[str, dict[str, list[Any]]] = {name: {} for name in specs}
    for text in assignments:
        target, equals, values = text.partition("=")
        model, _, key = target.strip().rpartition(".")
        model = model if model in specs else _without_control(model)[0]
        if not (equals and model and key):
            raise UsageError(f"--set {text} is not MODEL.KEY=VALUE. For example: --set kneser-ney.order=3")
        targets = [name for name in specs if is_called(name, model)]
        targets = targets or [spec.model for name, spec in typed.items() if name in (model, f"scratch:{model}")]
        if not targets:
            advice = (
                f"Add --model {model}, or in a study --against {model}."
                if model in built_ins()
                else suggestion(model, specs)
            )
            raise UsageError(f"--set {text} names a model that is not in this run. {advice}")
        parsed = [values] if key == "vectors" and Path(values).is_file() else list(map(_value, values.split(",")))
        for name in targets:
            sweeps[name][key] = list({repr(value): value for value in [*sweeps[name].get(key, []), *parsed]}.values())
    return sweeps


def _value(text: str) -> Any:
    text = text.strip()
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.fullmatch(r"[-+]?\d[\d_]*", text):
        return int(text.replace("_", ""))
    return float(text) if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text) else text


def _variants(spec: ModelSpec, sweep: dict[str, list[Any]], tune: int | str) -> list[ModelSpec]:
    keys = sorted(sweep)
    combinations = list(itertools.islice(itertools.product(*(sweep[key] for key in keys)), _MOST_ROWS + 1))
    if len(combinations) > _MOST_ROWS:
        raise UsageError(f"The sweep over {spec.model} makes more than {_MOST_ROWS} rows. Give fewer values.")
    variants, trials = [], tune if isinstance(tune, int) and spec.kind == "neural" else 0
    for values in combinations:
        chosen = dict(zip(keys, values, strict=True))
        words = [f"{key}={_spelt(key, value)}" for key, value in chosen.items()]
        words += [f"tune={trials}"] if trials else []
        variants.append(replace(spec, overrides=spec.overrides | chosen, variant=",".join(words), trials=trials))
    if len({variant.name for variant in variants}) < len(variants):
        raise UsageError(f"Two values in the sweep over {spec.model} are spelt alike. Rename a file, or use --config.")
    return [variant.with_search() for variant in variants] if tune == "search" else variants


def _spelt(key: str, value: Any) -> str:
    return Path(str(value)).name if key == "vectors" else str(value).lower() if isinstance(value, bool) else str(value)


def _with_vectors(spec: ModelSpec) -> ModelSpec:
    """A worker elsewhere needs the vectors' whole path."""
    if not (vectors := spec.overrides.get("vectors")):
        return spec
    path = Path(str(vectors)).expanduser().resolve()
    if not path.is_file():
        raise UsageError(f"There is no file {path} for {spec.model}.vectors. Give a word2vec or GloVe file.")
    return replace(spec, overrides=spec.overrides | {"vectors": str(path)})
