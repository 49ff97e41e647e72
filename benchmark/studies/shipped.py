"""When a study may take its baseline's seeds from the published board, and so train only the user's model."""

from collections.abc import Sequence

from benchmark.planning.tasks import Train
from benchmark.records.record import Record
from benchmark.records.store import Store, shipped_records
from benchmark.studies.experiment import Experiment


def shipped_seeds_serve(experiment: Experiment, devices: list[str]) -> bool:
    """They must have been trained in the precision that these devices would take. Says so where they were not.

    Their data, code and settings are checked seed by seed, as those of any stored result are.
    """
    if experiment.grid.context != "window":
        return False
    precisions = {record.precision for record in _of_this_table(experiment, shipped_records()) if record.precision}
    if not precisions:
        return False
    from benchmark.models.optim.precision import has_fast_bf16  # imports torch

    ours = {"bf16" if has_fast_bf16(device.partition(":")[0]) else "fp32" for device in devices}
    if ours != precisions:
        here = f"this machine trains in {' and '.join(sorted(ours))}" if ours else "a cluster's precision is not known"
        print(
            f"The published baselines were trained in {' and '.join(sorted(precisions))}, and {here}. So the baseline "
            "is trained too, which takes twice as long. --published-baselines takes them all the same."
        )
    return ours == precisions


def forget_shipped_seeds(experiment: Experiment, baselines: Sequence[Train]) -> None:
    """Removes the copies that an earlier command took, so that these baselines are trained here."""
    store = Store(experiment.out)
    for record in _of_this_table(experiment, store.load_all()):
        if record.published and any(record.base_model == task.model for task in baselines):
            store.remove(record.slot)


def _of_this_table(experiment: Experiment, records: list[Record]) -> list[Record]:
    grid, data = experiment.grid, experiment.data
    wanted = data.digest, grid.budget.name, grid.context
    return [each for each in records if each.data and (each.data.digest, each.budget, each.context) == wanted]
