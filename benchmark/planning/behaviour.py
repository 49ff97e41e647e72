"""Whether a user's model still computes what it did when a result was made."""

import pkgutil
import sys
from collections.abc import Sequence

from benchmark.budgets import Budget
from benchmark.planning.tasks import Task, Train

_TOLERANCE = 0.01  # other processors round differently, by a hundredth of this
_known: dict[str, list[float]] = {}


def behaviour(task: Task, budget: Budget) -> list[float]:
    """It is measured once in a command. Empty for a model that is not the user's, or that cannot run here."""
    if not (isinstance(task, Train) and task.kind == "neural" and any(each.is_plug_in for each in task.sources)):
        return []
    key = repr([task.sources, task.overrides, budget.window])
    if key not in _known:
        _known[key] = pkgutil.resolve_name("benchmark.pipeline.behaviour:behaviour_of")(task, budget)  # needs torch
    return _known[key]


def is_same(before: Sequence[float], now: Sequence[float], slack: float = 1) -> bool:
    """True where either is unknown."""
    return all(abs(old - new) <= slack * _TOLERANCE for old, new in zip(before, now, strict=False))


def look_again() -> None:
    """For each command: in one Python process, a file or a variable may have changed since the last."""
    _known.clear()
    if loading := sys.modules.get("benchmark.registry.loading"):
        loading.forget_plug_ins()
