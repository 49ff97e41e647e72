"""The parallel forms of the newer layers, against their recurrences and against other people's references."""

import pytest
import torch
from torch.nn import functional

import benchmark
from benchmark.common.source import Source
from benchmark.models.base.stack import STACK_PRESETS, StackModel
from benchmark.models.layers.linear_attention import chunked_attention
from benchmark.models.mingru import parallel_scan
from benchmark.registry.loading import load_class

LAYERS = ["mamba2", "gated-deltanet", "mingru", "hybrid"]


def attention_inputs(time, dtype=torch.float64):
    """Query, key, value, log decay, memory and beta."""
    torch.manual_seed(time)
    query, key, value = (torch.randn(2, 3, time, size, dtype=dtype) for size in (4, 4, 5))
    decay, beta = -3 * torch.rand(2, 3, time, dtype=dtype), torch.rand(2, 3, time, dtype=dtype)
    parts = query, functional.normalize(key, dim=3), value, decay, torch.randn(2, 3, 4, 5, dtype=dtype), beta
    return [part.requires_grad_() for part in parts]


def attention_by_token(query, key, value, log_decay, memory, beta=None):
    outputs = []
    for at in range(value.shape[2]):
        memory = log_decay[:, :, at, None, None].exp() * memory
        written = value[:, :, at, None]
        if beta is not None:
            written = beta[:, :, at, None, None] * (written - key[:, :, at, None] @ memory)
        memory = memory + key[:, :, at, :, None] * written
        outputs.append(query[:, :, at, None] @ memory)
    return torch.cat(outputs, dim=2), memory


def assert_same_with_gradients(ours, theirs, inputs, **tolerance):
    weights = [torch.randn_like(part) for part in ours]
    torch.testing.assert_close(list(ours), list(theirs), **tolerance)
    gradients = [torch.autograd.grad(outputs, inputs, weights) for outputs in (ours, theirs)]
    torch.testing.assert_close(*gradients, **tolerance)


@pytest.mark.parametrize("delta_rule", [False, True])
@pytest.mark.parametrize("time", [1, 8, 21])
def test_chunks_equal_the_recurrence(time, delta_rule):
    inputs = attention_inputs(time)[: 5 + delta_rule]
    assert_same_with_gradients(chunked_attention(*inputs, chunk=8), attention_by_token(*inputs), inputs)


@pytest.mark.parametrize("time", [1, 2, 13, 32])
def test_the_parallel_scan_equals_the_recurrence(time):
    torch.manual_seed(0)
    keep, write, start = inputs = [torch.rand(2, n, 3, dtype=torch.float64).requires_grad_() for n in (time, time, 1)]
    hiddens = [start[:, 0]]
    for at in range(time):
        hiddens.append(keep[:, at] * hiddens[-1] + write[:, at])
    assert_same_with_gradients([parallel_scan(keep, write, start[:, 0])], [torch.stack(hiddens[1:], 1)], inputs)


def test_a_fast_decay_overflows_nothing():
    query, key, value, decay, memory, beta = inputs = attention_inputs(64, torch.float32)
    output, _ = chunked_attention(query, key, value, 100 * decay, memory, beta)
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(output.sum(), inputs))


def test_the_delta_rule_equals_that_of_transformers():
    reference = pytest.importorskip("transformers.models.qwen3_next.modeling_qwen3_next", reason="needs the hf extra")
    query, key, value, decay, memory, beta = attention_inputs(21, torch.float32)
    by_time = [part.transpose(1, 2) for part in (query, key, value, decay, beta)]
    theirs, after = reference.torch_recurrent_gated_delta_rule(*by_time, initial_state=memory, output_final_state=True)
    ours = chunked_attention(query / 2, key, value, decay, memory, beta, chunk=8)  # theirs scales the query itself
    torch.testing.assert_close(ours, (theirs.transpose(1, 2), after), atol=1e-5, rtol=1e-4)


def test_the_state_space_layer_equals_that_of_transformers():
    reference = pytest.importorskip("transformers.models.mamba2.modeling_mamba2", reason="needs the hf extra")
    torch.manual_seed(0)
    ours = load_class(Source.parse("mamba2"))(10, width=16).blocks[0].mixer
    sizes = {"hidden_size": 16, "expand": 1, "num_heads": 4, "head_dim": 4, "state_size": 8, "n_groups": 1}
    theirs = reference.Mamba2Mixer(reference.Mamba2Config(**sizes, chunk_size=8, use_conv_bias=False), 0).eval()
    with torch.no_grad():
        ours.out_proj.weight.normal_()
        projections, filters = (part.split(ours.sizes) for part in (ours.qkv_proj.weight, ours.conv.weight))
        theirs.in_proj.weight.copy_(torch.cat([ours.gate.weight, *reversed(projections), ours.decay.step.weight]))
        theirs.conv1d.weight.copy_(torch.cat(filters[::-1])[:, None])
        theirs.dt_bias.copy_(ours.decay.step.bias)
        theirs.A_log.copy_(ours.decay.log_rate)
        theirs.out_proj.weight.copy_(ours.out_proj.weight)
        x = torch.randn(2, 21, 16)
        torch.testing.assert_close(ours(x, None)[0], theirs(x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", LAYERS)
def test_a_model_gives_the_same_token_by_token_with_a_state_that_does_not_grow(name):
    torch.manual_seed(0)
    model = load_class(Source.parse(name))(10, width=16, **({"attention_span": 5} if name == "hybrid" else {})).eval()
    for param in model.parameters():
        param.data += 0.1 * torch.randn_like(param)  # the projections start at zero
    tokens, state, steps, sizes = torch.randint(10, (2, 70)), None, [], set()
    for token in tokens.split(1, dim=1):
        features, state = model.features(token, state)
        steps.append(features)
        sizes.add(sum(part.numel() for part in state))
    body = list(model.blocks.parameters())
    assert_same_with_gradients([model.features(tokens)[0]], [torch.cat(steps, 1)], body, atol=2e-3, rtol=2e-3)
    assert len(sizes) == 1


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_has_about_as_many_parameters_as_attention(name):
    ours, attention = (
        load_class(Source.parse(each))(10, width=128).parameter_counts()[1] for each in (name, "transformer")
    )
    assert ours == pytest.approx(attention, rel=0.03)


def test_at_every_budget_the_stacks_models_differ_in_the_layer_alone():
    shared = StackModel.Settings.__dataclass_fields__.keys() - {"positions", "attention_alibi"}  # those are attention's
    for budget in STACK_PRESETS:
        found = [
            vars(model.Settings()) | model.presets[budget.removesuffix("-large")] | model.presets[budget]
            for model in (
                benchmark.Transformer,
                benchmark.Mamba2,
                benchmark.GatedDeltaNet,
                benchmark.MinGRU,
                benchmark.Hybrid,
            )
        ]
        assert len({tuple(settings[name] for name in shared) for settings in found}) == 1, budget
