"""Turns `--model`, `--set` and `--config` into the tasks of a run."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from benchmark.common.formatting import suggestion
from benchmark.common.paths import ROOT
from benchmark.errors import UsageError
from benchmark.planning.configs import configured_tasks, shipped_configs
from benchmark.planning.names import claim_name, is_called, without_control
from benchmark.planning.tasks import AnyTask, Control, ModelTask, Train, Tuning, model_task, task_of
from benchmark.records.store import Store
from benchmark.registry.builtin import built_ins
from benchmark.registry.plugins import entry_points, identify, model_file

_MOST_ROWS = 500


def choose_tasks(
    models: Sequence[str],
    configs: Sequence[str] = (),
    assignments: Sequence[str] = (),
    *,
    out: Path | None = None,
    window: int | None = None,
    tune: Tuning = 0,
    everything: bool = False,
    every_config_row: bool = False,
) -> list[AnyTask]:
    """With `out`, classes that share a name get the names that tell them apart on that board."""
    configured = configured_tasks(configs)
    known = shipped_configs() | {task.model: task for task in configured}
    typed: dict[str, ModelTask] = {}
    controls: dict[str, list[str]] = defaultdict(list)  # by model
    on_stored_rows = []
    for text in models:
        text, control = (text, "") if text in known else without_control(text)
        if control and text not in known and (row := _stored_row(text, out)):
            if window or tune:
                raise UsageError(f"{text} is a stored row, which --window and --tune cannot change. Give its file.")
            on_stored_rows.append(Control.on(row, control))
            continue
        task = typed[text] = known.get(text) or _named_apart(model_task(*identify(text, known)), out)
        controls[task.model] += [control] if control else []
        everything &= bool(control) or task.model not in built_ins()  # a named baseline narrows --all
    defaults = [model_task(*identify(name)) for name in [*built_ins(), *entry_points()] if everything]
    tasks: dict[str, ModelTask] = {}
    for task in [*defaults, *typed.values(), *(configured if every_config_row else ())]:
        if tasks.setdefault(task.model, task) != task:
            raise UsageError(f"Two different models are called {task.model}. Rename one, or name it with --config.")
    sweeps = _parse_assignments(assignments, tasks, typed)
    for task in tasks.values():
        if window and task.kind == "neural" and task.source.name != "feedforward":  # its window sizes its input layer
            sweeps[task.model].setdefault("window", [window])
    rows = [_with_vectors(variant) for task in tasks.values() for variant in _variants(task, sweeps[task.model], tune)]
    with_controls = [Control.on(row, control) for row in rows for control in dict.fromkeys(controls[row.model])]
    return [*rows, *with_controls, *on_stored_rows]


def _stored_row(name: str, out: Path | None) -> AnyTask | None:
    """A control may be added to a row by its name on the board, such as `Mine[tuned]`."""
    if out is None or name in (*built_ins(), *entry_points()) or (":" in name and "[" not in name):
        return None
    records = [record for record in Store(out).load() if record.name == name and record.kind in ("count", "neural")]
    return task_of(max(records, key=lambda record: record.created)) if records else None


def _named_apart(task: ModelTask, out: Path | None) -> ModelTask:
    if out is None or not (file := model_file(task.source)):
        return task
    taken = {task.model: ROOT} if task.model in (*built_ins(), *entry_points(), *shipped_configs()) else {}
    return replace(task, model=claim_name(out, task.model, file, f":{task.model}", taken))


def _parse_assignments(
    assignments: Sequence[str], tasks: dict[str, ModelTask], typed: dict[str, ModelTask]
) -> dict[str, dict[str, list[Any]]]:
    """A model may be named as its row is, or as it was `typed` after --model."""
    sweeps: dict[str, dict[str, list[Any]]] = {name: {} for name in tasks}
    for text in assignments:
        target, equals, values = text.partition("=")
        model, _, key = target.strip().rpartition(".")
        model = model if model in tasks else without_control(model)[0]
        if not (equals and model and key):
            raise UsageError(f"--set {text} is not MODEL.KEY=VALUE. For example: --set kneser-ney.order=3")
        targets = [name for name in tasks if is_called(name, model)]
        targets = targets or [task.model for name, task in typed.items() if model in (name, task.source.name)]
        if not targets:
            advice = (
                f"Add --model {model}, or in a study --against {model}."
                if model in built_ins()
                else suggestion(model, tasks)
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


def _variants(task: ModelTask, sweep: dict[str, list[Any]], tune: Tuning) -> list[ModelTask]:
    keys = sorted(sweep)
    combinations = list(itertools.islice(itertools.product(*(sweep[key] for key in keys)), _MOST_ROWS + 1))
    if len(combinations) > _MOST_ROWS:
        raise UsageError(f"The sweep over {task.model} makes more than {_MOST_ROWS} rows. Give fewer values.")
    variants = []
    for values in combinations:
        chosen = dict(zip(keys, values, strict=True))
        label = ",".join(f"{key}={_spelt(key, value)}" for key, value in chosen.items())
        variants.append(replace(task, overrides=task.overrides | chosen, variant=label))
    if len({variant.name for variant in variants}) < len(variants):
        raise UsageError(f"Two values in the sweep over {task.model} are spelt alike. Rename a file, or use --config.")
    return [variant.tuned(tune) if isinstance(variant, Train) else variant for variant in variants]


def _spelt(key: str, value: Any) -> str:
    return Path(str(value)).name if key == "vectors" else str(value).lower() if isinstance(value, bool) else str(value)


def _with_vectors(task: ModelTask) -> ModelTask:
    """A worker elsewhere needs the vectors' whole path."""
    if not (vectors := task.overrides.get("vectors")):
        return task
    path = Path(str(vectors)).expanduser().resolve()
    if not path.is_file():
        raise UsageError(f"There is no file {path} for {task.model}.vectors. Give a word2vec or GloVe file.")
    return replace(task, overrides=task.overrides | {"vectors": str(path)})
