"""`check`: the probes and an estimate of the cost, before any long run."""

import argparse
import resource
import sys
import time
from typing import TYPE_CHECKING

from ..errors import CellError, Refused, UsageError
from . import options

if TYPE_CHECKING:
    import torch

    from ..datamodules.prepared import Prepared
    from ..models.trainable import TrainableModel

_STEPS = 24  # enough to open a gate that starts at zero


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a name or FILE.py:Class")
    parser.add_argument("--dataset", default="sotu", help="default: sotu")
    parser.add_argument("--devices", default="auto", help="auto, cpu, mps or a GPU's number")
    options.add_settings(parser)
    options.add_budget(parser)
    options.add_data(parser)


def main(args: argparse.Namespace) -> int:
    import dataclasses

    import torch

    from ..budgets import BUDGETS
    from ..building import build_model, resolve_settings
    from ..datamodules.prepare import prepare
    from ..devices import choose_devices
    from ..entrants import check_settings, choose_entrants
    from ..loading import load_class
    from ..models.counts.base import CountModel
    from ..models.trainable import TrainableModel
    from ..probes import probe
    from ..worker import cause_of, quieten_lightning

    rows = choose_entrants(False, [args.model], [], args.set, 0)
    if len(rows) > 1 or rows[0].kind == "pretrained":
        raise UsageError("check takes one trainable model, and one value in each --set.")
    row, model = rows[0], None
    check_settings(row)
    data = prepare(dataclasses.replace(options.data_request(args, args.dataset), limits=BUDGETS[args.budget].limits))
    chosen = choose_devices(args.devices)[0]
    device = torch.device("cuda", choose_devices("auto").index(chosen)) if "cuda" in chosen else torch.device(chosen)
    quieten_lightning()
    try:
        model_class = load_class(row.source)
        model = build_model(model_class, resolve_settings(model_class, row.overrides, args.budget, data), data, seed=0)
        if isinstance(model, CountModel):
            started = time.perf_counter()
            model.estimate(data.train.tokens)
            seconds = time.perf_counter() - started
        else:
            assert isinstance(model, TrainableModel)
            seconds = _train_briefly(model, data, args.budget, device)
        probe(model, data.valid.tokens)
    except Refused as refusal:
        raise Refused(f"{row.name} is refused. {refusal}") from None
    except Exception as error:
        raise CellError(cause_of(error, model, row.source)) from error
    _report(row.name, model, data, args.budget, seconds)
    return 0


def _train_briefly(model: "TrainableModel", data: "Prepared", budget: str, device: "torch.device") -> float:
    """Returns the seconds that the whole budget would take."""
    import numpy as np

    from ..building import training_tokens
    from ..datamodules.batches import Stream
    from ..scoring import stream_of
    from ..training import Course, train

    line = data.valid.tokens[: np.argmax(data.valid.tokens == 0) + 1]
    course = Course(
        stream_of(data.train, "document"),
        Stream(line, np.array([0, len(line)])),
        _STEPS * model.settings.batch_tokens,
        checks=1,
        device=device,
    )
    first, *_, last = train(model, course).curve[1:]  # the first steps also compile kernels
    pace = (last["seconds"] - first["seconds"]) / (last["tokens"] - first["tokens"])
    return pace * training_tokens(budget, data, model.settings.epochs)


def _report(name: str, model: "torch.nn.Module", data: "Prepared", budget: str, seconds: float) -> None:
    import torch

    from ..building import parameter_target
    from ..hardware import describe
    from ..models.base import LanguageModel
    from ..models.trainable import TrainableModel
    from ..progress import duration
    from ..scoring import score, stream_of

    assert isinstance(model, LanguageModel)
    sample = stream_of(data.valid, "stream")
    length = int((sample.tokens == 0).nonzero()[0][:64][-1]) + 1
    adaptive = score(
        model, sample._replace(tokens=sample.tokens[:length], offsets=sample.offsets.clip(max=length))
    ).adaptive
    parameters = model.parameter_counts()[0]
    print(f"{name} passes the probes: causal, independent across rows, normalised, repeatable.")
    if adaptive:
        print("It changes as it reads, so it will be labelled adaptive and ranked apart.")
    if isinstance(model, TrainableModel):
        target = parameter_target(budget, data)
        print(f"Parameters: {parameters:,}, {parameters / target:.2f} times the {target:,} that baselines get here.")
    if model.device.type == "cuda":
        memory = torch.cuda.max_memory_allocated(model.device)
    else:
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(
        f"On {data.name} at {budget}: about {duration(seconds)} of training and {memory / 1e9:.1f} GB of memory "
        f"({describe(model.device)})."
    )
