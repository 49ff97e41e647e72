"""Refuses a wrong setting before any cell is started."""

from benchmark.errors import UsageError
from benchmark.models.base.parts import replaced_settings
from benchmark.models.base.settings import build_settings
from benchmark.pipeline.pretrained import PretrainedModel
from benchmark.planning.tasks import Task
from benchmark.registry.loading import load_class


def check_settings(task: Task) -> None:
    """Raises if a setting is unknown or out of range."""
    model_class = PretrainedModel if task.kind == "pretrained" else load_class(task.source, task.parts)
    filled = getattr(model_class, "parts", {}).keys() - task.parts.keys()  # by a prefix such as `norm:`
    if idle := (replaced_settings(model_class) | (filled - {"mixer"})) & task.overrides.keys():
        raise UsageError(f"{task.name} sets {min(idle)}, which is of the part that yours replaces. Leave it out.")
    build_settings(model_class.Settings, task.overrides, task.model)
