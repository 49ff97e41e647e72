"""Checks that a model's scores can be believed: causal, independent across rows, normalised and repeatable."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .errors import NotFinite, Refused
from .models.base import END, LanguageModel
from .models.plain import PlainModel
from .scoring import copy_of, evaluating, is_built_in

_ROWS = 3
_TOLERANCE = 1e-3  # nats
_HALF_PRECISION_TOLERANCE = 0.25  # only between batches of different shapes, whose sums run in another order
_MASS_TOLERANCE = 1e-3


def probe(
    model: LanguageModel, text: np.ndarray, on_step: Callable[[], None] = lambda: None, most_cuts: int = 128
) -> None:
    """Raises Refused, naming the first bad position. `text` holds real tokens to probe with."""
    prober = _Prober(model, text, on_step)
    prober.repeatable()
    prober.normalised()
    prober.causal(most_cuts)
    prober.rows_apart()


class _Prober:
    def __init__(self, model: LanguageModel, text: np.ndarray, on_step: Callable[[], None]) -> None:
        self.model, self.on_step = model, on_step
        self.window = model.reading.window
        # A recurrent model reads a second chunk too, so that the probes reach its state.
        self.length = self.window + (min(16, self.window) if model.reading.recurrent else 0)
        self.random = np.random.default_rng(0)
        places = self.random.integers(len(text), size=(_ROWS, 1)) + np.arange(self.length + 1)
        tokens = torch.from_numpy(np.asarray(text[places % len(text)], dtype=np.int64)).to(model.device)
        tokens[0, 0] = END
        self.inputs, self.targets = tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous()
        self.on_copies = not is_built_in(model)  # whatever it may learn from a probe is thrown away
        with _NoticeHalfPrecision() as watch:
            self.expected = self.read(self.inputs)
        self.reshaped_tolerance = _HALF_PRECISION_TOLERANCE if watch.seen else _TOLERANCE
        if self.expected.isnan().any():
            raise NotFinite("The model gives NaN.", self.inputs[:, : self.window])

    def subject(self) -> LanguageModel:
        self.on_step()
        return copy_of(self.model) if self.on_copies else self.model

    def features(self, model: LanguageModel, inputs: Tensor) -> Tensor:
        chunks, state = [], None
        for chunk in inputs.split(self.window, dim=1):
            features, state = model.features(chunk.clone(), state)
            chunks.append(features)
        return chunks[0] if len(chunks) == 1 else torch.cat(chunks, dim=1)

    def read(self, inputs: Tensor) -> Tensor:
        """What the scorer would give the original targets after these inputs."""
        targets = self.targets[: inputs.shape[0], : inputs.shape[1]]
        with evaluating(self.subject()) as model:
            features = self.features(model, inputs)
            return model.target_log_probs(features.flatten(0, 1), targets.flatten()).view(inputs.shape).double().cpu()

    def altered(self, tokens: Tensor) -> Tensor:
        shift = self.random.integers(1, max(2, self.model.vocab_size), size=tuple(tokens.shape))
        return (tokens + torch.from_numpy(shift).to(tokens.device)) % self.model.vocab_size

    def first_moved(self, got: Tensor, tolerance: float = _TOLERANCE) -> int | None:
        expected = self.expected[: got.shape[0], : got.shape[1]]
        moved = (~torch.isclose(got, expected, rtol=0, atol=tolerance)).any(0).nonzero()
        return int(moved[0]) if len(moved) else None

    def repeatable(self) -> None:
        if (position := self.first_moved(self.read(self.inputs))) is not None:
            raise Refused(
                f"Scoring the same tokens twice differs, first at position {position}. Switch off dropout and noise "
                "when `self.training` is false, and keep no state outside the module."
            )

    def normalised(self) -> None:
        with evaluating(self.subject()) as model:
            features = self.features(model, self.inputs)[0]
            if isinstance(model, PlainModel) and features.min() >= 0 and (features.sum(1) - 1).abs().max() < 0.02:
                raise Refused(
                    "forward returns probabilities, from position 0 on. Return logits: leave out the softmax."
                )
            # One position at a time, so that no other position's features or target can be seen.
            for position in self.spread(self.length, 32):
                log_probs = model.log_probs(features[position : position + 1])[0].double().cpu()
                mass = float(log_probs.exp().sum())
                # Maximum likelihood has no distribution in a context that it never saw; that only ever costs it.
                if not abs(mass - 1) <= _MASS_TOLERANCE and not (mass == 0 and is_built_in(model)):
                    raise Refused(
                        f"The distribution at position {position} sums to {mass:.4g}, not 1. "
                        "`log_probs` must end in a float32 log-softmax over the whole vocabulary."
                    )
                claimed, true = self.expected[0, position], log_probs[int(self.targets[0, position])]
                if not torch.isclose(claimed, true, rtol=0, atol=self.reshaped_tolerance):
                    raise Refused(
                        f"At position {position} the target is given probability {claimed.exp():.4g}, but the whole "
                        f"distribution gives it {true.exp():.4g}. `target_log_probs` must agree with `log_probs`."
                    )

    def causal(self, most_cuts: int) -> None:
        leaks = []
        for cut in self.spread(self.length - 1, most_cuts):
            inputs = self.inputs.clone()
            inputs[:, cut + 1 :] = self.altered(inputs[:, cut + 1 :])
            if (position := self.first_moved(self.read(inputs)[:, : cut + 1])) is not None:
                leaks.append((position, cut))
                if position == 0:
                    break
        if leaks:
            raise Refused(
                "The model sees the future: its prediction at position {} changes with the tokens after position {}. "
                "Mask or pad so that each position reads only itself and earlier ones.".format(*min(leaks))
            )
        for cut in self.spread(self.length - 1, min(6, most_cuts)):
            if (
                position := self.first_moved(self.read(self.inputs[:, : cut + 1]), self.reshaped_tolerance)
            ) is not None:
                raise Refused(
                    f"The model sees the future: its prediction at position {position} changes with the number of "
                    "tokens that follow. Nothing may depend on the length of the row."
                )

    def rows_apart(self) -> None:
        moved = [self.first_moved(self.read(self.inputs[:1]), self.reshaped_tolerance)]
        for row in range(_ROWS):
            inputs = self.altered(self.inputs)
            inputs[row] = self.inputs[row]
            got = self.expected.clone()
            got[row] = self.read(inputs)[row]
            moved.append(self.first_moved(got))
        if positions := [position for position in moved if position is not None]:
            raise Refused(
                f"A row's prediction at position {min(positions)} depends on the other rows of the batch. Tokens are "
                "[batch, time]: check `batch_first`, and any statistic taken across the batch."
            )

    def spread(self, count: int, most: int) -> list[int]:
        """All of range(count), or both ends and a random choice: a regular one could miss a periodic fault."""
        if count <= most:
            return list(range(count))
        return sorted({0, count - 1, *self.random.choice(count, most - 2, replace=False).tolist()})


class _NoticeHalfPrecision(TorchFunctionMode):
    seen = False

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.seen |= isinstance(result, Tensor) and result.dtype in (torch.float16, torch.bfloat16)
        return result
