"""The two ends of a neural model, shared by all of them: token embeddings, and the softmax tied to them."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmark.models.layers.cross_entropy import linear_cross_entropy, linear_log_probs, logits_of

# Words from which `auto` is adaptive. A sampled softmax puts that off, until exact scoring costs too much.
ADAPTIVE_FROM, ADAPTIVE_FROM_IF_SAMPLED = 12_000, 50_000
_BAND_STARTS = (4_000, 16_000, 64_000, 256_000)


def table_std(width: int) -> float:
    return 0.5 * width**-0.5


def _table(words: int, width: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(words, width) * table_std(width))


class FullSoftmax(nn.Module):
    def __init__(self, vocab_size: int, width: int, tied: bool) -> None:
        super().__init__()
        self.weight = _table(vocab_size, width)
        self.input_weight = None if tied else _table(vocab_size, width)
        self.bias = nn.Parameter(torch.zeros(vocab_size))

    def input_tables(self) -> list[Tensor]:
        """The input embeddings, in the order of their ids."""
        return [self.weight if self.input_weight is None else self.input_weight]

    def start_from(self, counts: Tensor) -> None:
        """Makes the untrained model a unigram model, which saves it the first few hundred steps."""
        self.bias.data.copy_((counts / counts.sum()).log())

    def embed(self, tokens: Tensor) -> Tensor:
        return functional.embedding(tokens, self.input_tables()[0])

    def log_probs(self, hidden: Tensor) -> Tensor:
        return logits_of(hidden, self.weight, self.bias).float().log_softmax(-1)

    def target_log_probs(self, hidden: Tensor, targets: Tensor) -> Tensor:
        return linear_log_probs(hidden, self.weight, self.bias, targets)


class AdaptiveSoftmax(nn.Module):
    """An exact softmax in bands of falling frequency (Grave et al., 2017), with inputs to match (Baevski and Auli).

    The head predicts a frequent word or a rarer band; that band then predicts its word, in fewer dimensions.
    """

    def __init__(self, vocab_size: int, width: int, tied: bool) -> None:
        super().__init__()
        starts = [start for start in _BAND_STARTS if 1.5 * start < vocab_size] or [max(1, vocab_size // 4)]
        self.bands = list(itertools.pairwise([0, *starts, vocab_size]))
        self.head_words, tails = starts[0], len(starts)
        widths = [width] + [min(width, max(32, width >> band)) for band in range(1, tails + 1)]
        sizes = [self.head_words + tails] + [end - start for start, end in self.bands[1:]]
        shapes = list(zip(sizes, widths, strict=True))
        self.weights = nn.ParameterList(_table(*shape) for shape in shapes)
        self.input_weights = None if tied else nn.ParameterList(_table(*shape) for shape in shapes)
        self.biases = nn.ParameterList(torch.zeros(size) for size in sizes)
        self.projections = nn.ParameterList(nn.init.orthogonal_(torch.empty(narrow, width)) for narrow in widths[1:])
        self.starts: Tensor
        self.register_buffer("starts", torch.tensor(starts), persistent=False)
        self._prefetched: tuple[Tensor | None, list[int]] = None, []

    def input_tables(self) -> list[Tensor]:
        head, *tails = self.weights if self.input_weights is None else self.input_weights
        return [head[: self.head_words], *tails]

    def start_from(self, counts: Tensor) -> None:
        tails = [counts[start:end] for start, end in self.bands[1:]]
        head = torch.cat([counts[: self.head_words], torch.stack([tail.sum() for tail in tails])])
        for bias, band in zip(self.biases, [head, *tails], strict=True):
            bias.data.copy_((band / band.sum()).log())

    def embed(self, tokens: Tensor) -> Tensor:
        head, *tails = self.weights if self.input_weights is None else self.input_weights
        vectors = functional.embedding(tokens.clamp(max=self.head_words - 1), head)
        for table, projection, (start, end) in zip(tails, self.projections, self.bands[1:], strict=True):
            rare = functional.embedding((tokens - start).clamp(0, end - start - 1), table) @ projection
            vectors = torch.where((tokens >= start)[..., None], rare, vectors)
        return vectors

    def loss(self, hidden: Tensor, targets: Tensor, scale: float) -> Tensor:
        head, tails = self._route(hidden, targets)
        loss = linear_cross_entropy(hidden, self.weights[0], self.biases[0], head, scale)
        for band, (_, narrow, wanted) in enumerate(tails, start=1):
            loss = loss + linear_cross_entropy(narrow, self.weights[band], self.biases[band], wanted, scale)
        return loss

    def target_log_probs(self, hidden: Tensor, targets: Tensor) -> Tensor:
        head, tails = self._route(hidden, targets)
        result = linear_log_probs(hidden, self.weights[0], self.biases[0], head)
        for band, (rows, narrow, wanted) in enumerate(tails, start=1):
            if len(rows):  # on MPS, index_add with an empty index returns uninitialised memory
                within = linear_log_probs(narrow, self.weights[band], self.biases[band], wanted)
                result = result.index_add(0, rows, within)
        return result

    def log_probs(self, hidden: Tensor) -> Tensor:
        head = logits_of(hidden, self.weights[0], self.biases[0]).float().log_softmax(-1)
        parts = [head[:, : self.head_words]]
        for band, projection in enumerate(self.projections, start=1):
            logits = logits_of(hidden @ projection.T, self.weights[band], self.biases[band])
            parts.append(logits.float().log_softmax(-1) + head[:, self.head_words + band - 1, None])
        return torch.cat(parts, dim=1)

    def prefetch_band_sizes(self, targets: Tensor, on_host: Tensor) -> None:
        """Sizes the bands from the host's copy of the next targets, so that a step need not wait for the device."""
        self._prefetched = targets, self._band_sizes(on_host)

    def _band_sizes(self, targets: Tensor) -> list[int]:
        on_host = targets.cpu()
        return [int(((on_host >= start) & (on_host < end)).sum()) for start, end in self.bands]

    def _route(self, hidden: Tensor, targets: Tensor) -> tuple[Tensor, list[tuple[Tensor, Tensor, Tensor]]]:
        """The head's targets; and for each rarer band its rows, their narrowed features and their targets."""
        band_of = torch.bucketize(targets.contiguous(), self.starts, right=True)
        prefetched, sizes = self._prefetched
        members = band_of.argsort(stable=True).split(sizes if targets is prefetched else self._band_sizes(targets))
        tails = []
        for band, projection in enumerate(self.projections, start=1):
            rows = members[band]
            narrow = (hidden @ projection.T).index_select(0, rows)
            tails.append((rows, narrow, targets[rows] - self.bands[band][0]))
        return torch.where(band_of == 0, targets, self.head_words + band_of - 1), tails


def build_softmax(
    kind: str, vocab_size: int, width: int, tied: bool, sampled: bool = False
) -> FullSoftmax | AdaptiveSoftmax:
    is_large = vocab_size >= (ADAPTIVE_FROM_IF_SAMPLED if sampled else ADAPTIVE_FROM)
    adaptive = kind == "adaptive" or (kind == "auto" and is_large)
    return (AdaptiveSoftmax if adaptive else FullSoftmax)(vocab_size, width, tied)
