"""Interpolates trained rows, with weights fitted on valid."""

from typing import Any

import numpy as np

from benchmark.common.files import digest
from benchmark.datamodules.storage.prepared import Prepared
from benchmark.errors import CellError
from benchmark.pipeline.job import Job
from benchmark.planning.plan import trained_result
from benchmark.records import checkpoints
from benchmark.records.record import Record
from benchmark.scoring.aggregate import breakdown_blocks, total, total_in_parts
from benchmark.scoring.breakdown import facets_of

_MOST_ITERATIONS = 1000


def fit_weights(nats: np.ndarray) -> np.ndarray:
    """Expectation maximisation over losses [models, tokens]."""
    nats = nats[:, np.isfinite(nats).any(0)]
    likelihoods = np.exp(nats.min(0) - nats)
    weights = np.full(len(nats), 1 / len(nats))
    for _ in range(_MOST_ITERATIONS if nats.size else 0):
        previous, weights = weights, weights * (likelihoods / (weights @ likelihoods)).mean(1)
        if np.abs(weights - previous).max() < 1e-6:
            break
    return weights / weights.sum()


def mix(nats: np.ndarray, weights: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return -np.logaddexp.reduce(np.log(weights)[:, None] - nats, axis=0)


def _sum(values: list[Any]) -> Any:
    return None if None in values else sum(values)


class MixtureRun:
    """It reads its parts' stored losses, and so needs no device."""

    def __init__(self, job: Job, data: Prepared) -> None:
        self.job, self.data = job, data

    def run(self) -> Record:
        cell, out, data = self.job.cell, self.job.out, self.data
        try:
            parts = [trained_result(part, out) for part in cell.inputs]
        except CellError as error:
            return cell.record("failed", cause=str(error))
        losses = []
        for part in parts:
            with np.load(checkpoints.checkpoint_folder(out, part.slot) / "losses.npz") as stored:
                losses.append((stored["valid"], stored["test"]))
        valid, test = (np.stack(side) for side in zip(*losses, strict=True))
        weights = fit_weights(valid)
        settings: dict[str, Any] = {"weights": weights.tolist(), "part_keys": [part.key for part in parts]}
        settings["seeded"] = any(part.kind == "neural" for part in parts)
        about = {"key": cell.key, "name": cell.task.name, "source": str(cell.task.source), "settings": settings}
        with checkpoints.writing(out, cell.slot, about | {"parts": [part.slot for part in parts]}) as folder:
            data.tokenizer.save(folder)
        summed = ("parameters", "non_embedding_parameters", "size_bytes", "tokens_trained", "train_seconds")
        # A model with each of two controls was trained once.
        trained = {(part.input_keys or [part.key])[0]: part for part in parts}.values()
        on_test, facets, run_id = mix(test, weights), facets_of(data.folder), cell.origin.run_id
        seconds = sum(part.test.seconds for part in parts if part.test)
        test_score = total_in_parts(on_test, data.test, seconds, facets, parts[0].context)
        shares = ", ".join(f"{weight:.2f} {part.name}" for weight, part in zip(weights, parts, strict=True))
        return cell.record(
            "ok",
            settings=settings,
            valid=total(mix(valid, weights), data.valid),
            test=test_score,
            breakdown_blocks=breakdown_blocks(on_test, test_score, facets),
            train_flops=sum(part.train_flops or 0 for part in trained) or None,
            uncounted_operations=sorted({name for part in parts for name in part.uncounted_operations}),
            peak_memory_bytes=max(part.peak_memory_bytes or 0 for part in parts) or None,
            state_bytes=sum(part.state_bytes or 0 for part in parts) or None,
            run_id=run_id if all(part.run_id == run_id for part in parts) else digest(run_id)[:12],
            hardware="; ".join(dict.fromkeys(part.hardware for part in parts)),
            baseline=all(part.baseline for part in parts),
            adaptive=any(part.adaptive for part in parts),
            trials=max(part.trials for part in parts),
            outside_data="; ".join(part.outside_data for part in parts if part.outside_data) or None,
            notes=[f"weights {shares}"],
            versions={name: version for part in parts for name, version in part.versions.items()},
            device=next((part.device for part in parts if part.device != "cpu"), "cpu"),
            **{name: _sum([getattr(part, name) for part in trained]) for name in summed},
        )
