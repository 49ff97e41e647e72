import pytest
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from benchmark.models.layers import cross_entropy
from benchmark.models.layers.dropout import dropout
from benchmark.models.layers.softmax import AdaptiveSoftmax, FullSoftmax
from benchmark.models.optim.muon import MuonAdamW, orthogonalize


@pytest.fixture(autouse=True)
def small_slices(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setitem(cross_entropy.SLICE_ELEMENTS, "cpu", 1)


def fused_loss(layer, hidden, targets, scale):
    if isinstance(layer, AdaptiveSoftmax):
        return layer.loss(hidden, targets, scale)
    return cross_entropy.linear_cross_entropy(hidden, layer.weight, layer.bias, targets, scale)


def gradients(loss, layer, hidden):
    return torch.autograd.grad(3 * loss, [hidden, *layer.parameters()], allow_unused=True, materialize_grads=True)


@pytest.mark.parametrize("kind, vocab", [(FullSoftmax, 50), (AdaptiveSoftmax, 50), (AdaptiveSoftmax, 30_000)])
@pytest.mark.parametrize("rows", [0, 1, 100])
@pytest.mark.parametrize("half", [False, True])
def test_the_sliced_loss_and_its_gradients_are_those_of_the_whole_softmax(kind, vocab, rows, half):
    layer = kind(vocab, 64, tied=True)
    layer.start_from(1 / torch.arange(1, vocab + 1))
    hidden, targets = (4 * torch.randn(rows, 64)).requires_grad_(), torch.randint(vocab, (rows,))
    whole = functional.nll_loss(layer.log_probs(hidden), targets, reduction="sum") * 0.5
    with torch.autocast("cpu", torch.bfloat16, enabled=half):
        sliced = fused_loss(layer, hidden, targets, 0.5)
    tolerance = 0.02 if half else 1e-5
    torch.testing.assert_close(sliced, whole, rtol=tolerance, atol=0)
    torch.testing.assert_close(-0.5 * layer.target_log_probs(hidden, targets).sum(), whole)
    for got, expected in zip(gradients(sliced, layer, hidden), gradients(whole, layer, hidden), strict=True):
        assert (got - expected).norm() <= tolerance * expected.norm()


def test_a_batch_of_logits_never_exists_at_once():
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            self.size = max(self.size, result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    layer, hidden, targets = FullSoftmax(1000, 8, tied=True), torch.randn(640, 8), torch.randint(1000, (640,))
    with Largest() as largest:
        fused_loss(layer, hidden, targets, 1.0).backward()
        layer.target_log_probs(hidden, targets)
    assert largest.size == 32 * 1000


@pytest.mark.parametrize("spread", [1, 100])  # the second overflows the tiles
def test_scoring_without_gradients_gives_the_exact_softmax(spread):
    layer, hidden, targets = FullSoftmax(3000, 8, tied=True), spread * torch.randn(500, 8), torch.randint(3000, (500,))
    exact = (hidden.double() @ layer.weight.double().T).log_softmax(1)[range(500), targets]
    with torch.no_grad():
        torch.testing.assert_close(layer.target_log_probs(hidden, targets).double(), exact, rtol=1e-6, atol=1e-5)


def test_a_band_without_targets_gets_no_empty_index(monkeypatch):
    """MPS answers one with uninitialised memory."""
    add = torch.Tensor.index_add
    monkeypatch.setattr(torch.Tensor, "index_add", lambda x, dim, rows, y: add(x, dim, rows, y) if len(rows) else x + 1)
    layer, hidden, targets = AdaptiveSoftmax(40, 8, tied=True), torch.randn(3, 8), torch.tensor([0, 1, 2])
    torch.testing.assert_close(layer.target_log_probs(hidden, targets), layer.log_probs(hidden)[range(3), targets])


def test_a_hopeless_target_keeps_training_finite_and_scoring_exact():
    layer = FullSoftmax(2, 4, tied=True)
    layer.weight.data.zero_()
    layer.bias.data = torch.tensor([0.0, -800.0])
    hidden, targets = torch.zeros(1, 4), torch.tensor([1])
    fused_loss(layer, hidden, targets, 1.0).backward()
    torch.testing.assert_close(layer.bias.grad, torch.tensor([1.0, -1.0]))
    assert layer.target_log_probs(hidden, targets).item() == -800


@pytest.mark.parametrize("kind", [FullSoftmax, AdaptiveSoftmax])
def test_an_untrained_layer_is_the_unigram_model(kind):
    layer, counts = kind(30_000, 32, tied=True), torch.arange(30_000, 0, -1).double()
    layer.start_from(counts)
    torch.testing.assert_close(layer.log_probs(torch.zeros(1, 32))[0].exp(), (counts / counts.sum()).float())


def test_the_billion_word_vocabulary_is_scored_exactly():
    layer = AdaptiveSoftmax(793_471, 32, tied=True)
    hidden, targets = torch.randn(6, 32), torch.tensor([0, 3_999, 4_000, 63_999, 256_000, 793_470])
    whole = layer.log_probs(hidden)
    torch.testing.assert_close(whole.double().exp().sum(1).float(), torch.ones(6), atol=1e-4, rtol=0)
    torch.testing.assert_close(layer.target_log_probs(hidden, targets), whole.gather(1, targets[:, None])[:, 0])


def test_dropout_has_its_rate_and_keeps_the_mean():
    dropped = dropout(torch.ones(10, 100, 101), 0.3, training=True)
    assert (dropped == 0).float().mean() == pytest.approx(0.3, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.01)
    locked = dropout(torch.ones(4, 9, 50), 0.5, training=True, locked=True)
    assert (locked == locked[:, :1]).all() and (locked[0] != locked[1]).any()


def test_orthogonalize_brings_singular_values_near_one():
    values = torch.linalg.svdvals(orthogonalize(torch.randn(2, 32, 128)).float())
    assert values.min() > 0.6 and values.max() < 1.3


def test_the_adamw_half_is_torchs():
    ours, theirs = (torch.nn.Parameter(torch.ones(5, 3)) for _ in range(2))
    optimizers = [
        MuonAdamW([{"params": [ours], "weight_decay": 0.1}], lr=0.01),
        torch.optim.AdamW([theirs], 0.01, betas=(0.9, 0.99), eps=1e-10, weight_decay=0.1),
    ]
    for _ in range(5):
        ours.grad = theirs.grad = torch.randn(5, 3)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours, theirs)


def test_no_product_is_one_that_an_m1_gets_wrong():
    class Mac(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if "mm" in func.__name__:
                out = (kwargs or {}).get("out")
                assert args[-1].shape[-2] < 32_767 and not (out is not None and out.storage_offset())
            assert not any(getattr(each, "dtype", None) == torch.float64 for each in args)
            return func(*args, **(kwargs or {}))

    layer, hidden = FullSoftmax(47_928, 8, tied=True), torch.randn(70, 8, requires_grad=True)
    targets = torch.randint(47_928, (70,))
    plain = torch.nn.functional.cross_entropy(hidden @ layer.weight.T + layer.bias, targets, reduction="sum")
    [expected] = torch.autograd.grad(plain, hidden)
    with Mac():
        trained = cross_entropy.linear_cross_entropy(hidden, layer.weight, layer.bias, targets, 1.0)
        for loss in (trained, -layer.log_probs(hidden)[range(70), targets].sum()):
            [gradient] = torch.autograd.grad(loss, hidden)
            assert torch.allclose(gradient, expected, atol=1e-5)
