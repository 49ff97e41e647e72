"""Finding the shipped models from their source."""

import shutil

import pytest

from benchmark.errors import UsageError
from benchmark.registry import builtin


@pytest.fixture
def with_new_file(tmp_path, monkeypatch):
    shutil.copytree(builtin.ROOT / "models", tmp_path / "models")
    monkeypatch.setattr(builtin, "ROOT", tmp_path)

    def find(code):
        (tmp_path / "models" / "zoo.py").write_text(code)
        return builtin.built_ins.__wrapped__()

    return find


def test_a_new_model_is_found_and_its_helper_class_hides_none(with_new_file):
    found = with_new_file('class LSTM(nn.Module): ...\nclass Net(NeuralModel):\n    "A net."\n    name = "net"')
    assert (found["lstm"].module, found["lstm"].class_name) == ("benchmark.models.recurrent", "LSTM")
    assert (found["net"].module, found["net"].class_name) == ("benchmark.models.zoo", "Net")
    assert (found["net"].kind, found["net"].summary) == ("neural", "A net.")


def test_a_name_that_is_taken_is_an_error(with_new_file):
    with pytest.raises(UsageError, match=r"recurrent\.py and .*zoo\.py both define 'lstm'"):
        with_new_file('class Net(NeuralModel):\n    name = "lstm"')
