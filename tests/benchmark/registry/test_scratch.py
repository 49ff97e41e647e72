"""A shrunk `transformers` model is still the architecture that its name says."""

import pytest
import torch

from benchmark.common.source import Source
from benchmark.errors import ModelError
from benchmark.registry.loading import load_class

pytest.importorskip("transformers")


@pytest.mark.parametrize(
    ("name", "kinds"),
    [("jamba", {"JambaAttention", "JambaMambaMixer", "JambaSparseMoeBlock"}), ("deepseek_v3", {"DeepseekV3MoE"})],
)
def test_it_keeps_every_kind_of_layer_or_stops(name, kinds):
    model_class = load_class(Source("scratch", name))
    model = model_class(50, **model_class.shared_presets["quick"] | model_class.presets["quick"] | {"hidden_size": 32})
    assert kinds <= {type(module).__name__ for module in model.modules()} and model.parameter_counts()[0] < 500_000
    assert model(torch.zeros(1, 8, dtype=torch.int64)).isfinite().all()
    with pytest.raises(ModelError, match=f"Give num_hidden_layers={model.settings.num_hidden_layers} or more"):
        model_class(50, hidden_size=32, num_hidden_layers=2, checked_shape=True)
