"""Refuses a wrong setting before any cell is started."""

from benchmark.models.base.settings import build_settings
from benchmark.pipeline.pretrained import PretrainedModel
from benchmark.planning.tasks import Task
from benchmark.registry.loading import load_class


def check_settings(task: Task) -> None:
    """Raises if a setting is unknown or out of range."""
    model_class = PretrainedModel if task.kind == "pretrained" else load_class(task.source)
    build_settings(model_class.Settings, task.overrides, task.model)
