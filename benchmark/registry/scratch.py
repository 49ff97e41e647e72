"""A causal `transformers` architecture with random weights, as a factory whose arguments are its config's fields."""

import inspect
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from benchmark.common.formatting import suggestion
from benchmark.common.text import TextFile
from benchmark.errors import UsageError
from benchmark.models.base.constructor import DEPTH, LENGTH
from benchmark.models.base.language_model import END
from benchmark.models.base.module_adapter import ModuleAdapter

_SAMPLE_WIDTH = 128  # until one is fitted
_SMALL = 8  # a config file with at most this many layers, or heads, keeps them
_NOT_SETTINGS = re.compile(r"_.*|.*_token_id|vocab_size|model_type|(torch_)?dtype|transformers_version|use_cache")
# Fields that keep their proportion to the width, to the size of a head, and to the number of heads.
_OF_WIDTH = re.compile(r".*(intermediate|hidden)_size.*|n_inner|d_ff|.*(ffn|_proj|embedding)_dim|.*_rank")
_OF_HEAD = re.compile(r".*head_(dim|size)|rotary_dim")
_OF_HEADS = re.compile(r".*_heads|(mamba_)?n_groups")
_HEADS = ("num_attention_heads", "num_heads")


class CausalLM(nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, tokens: Tensor) -> dict[str, Any]:
        output = self.network(input_ids=tokens, use_cache=False, return_dict=True)
        balance = getattr(output, "aux_loss", None)
        weight = getattr(self.network.config, "router_aux_loss_coef", 0.0)
        return {"logits": output.logits, "aux_loss": weight * balance if isinstance(balance, Tensor) else None}


def scratch_factory(name: str) -> Callable[..., nn.Module]:
    """`name` is a model type, or the absolute path of a config.json."""
    import transformers

    transformers.logging.set_verbosity_error()
    given = _read(Path(name)) if name.startswith("/") else {"model_type": name}
    config_class = _config_class(given.pop("model_type"))
    try:
        config = config_class(**given)
    except Exception as error:
        raise UsageError(f"transformers cannot read {name}: {error}") from None
    fields = {key: value for key, value in config.to_dict().items() if not _NOT_SETTINGS.fullmatch(key)}
    width, depth, *heads_names = (
        config.attribute_map.get(key, key) for key in ("hidden_size", "num_hidden_layers", *_HEADS)
    )
    if not all(type(fields.get(key)) is int for key in (width, depth)):
        raise UsageError(f"{name} has no single width and depth to size. Give the config of its text model alone.")
    heads = next((key for key in heads_names if type(fields.get(key)) is int), "")
    defaults = {key: value for key, value in fields.items() if type(value) in (int, float, bool, str)}
    defaults = {key: value for key, value in defaults.items() if key not in ModuleAdapter.Settings.__dataclass_fields__}
    sizes = [key for key, value in defaults.items() if type(value) is int and key not in (width, depth, heads)]
    derived = [key for key in sizes if any(kind.fullmatch(key) for kind in (_OF_WIDTH, _OF_HEAD, _OF_HEADS))]
    lengths = [key for key in sizes if LENGTH.fullmatch(key) or key.endswith("chunk_size")]
    defaults |= dict.fromkeys([*derived, *lengths], 0)
    # As the baselines are, unless a file says otherwise.
    defaults |= {"tie_word_embeddings": True} if not given else {}
    defaults |= {"output_router_logits": True} if "output_router_logits" in fields else {}
    defaults |= {width: _SAMPLE_WIDTH}
    defaults |= {
        key: size for key, size in ((depth, 2), (heads, 4)) if key and not 0 < int(given.get(key, 0)) <= _SMALL
    }
    if DEPTH.fullmatch(depth) and defaults[depth] != given.get(depth):
        defaults[depth] = inspect.Parameter.empty  # it then follows the Transformer's, budget by budget
    per_layer = {key: value for key, value in given.items() if isinstance(value, list) and len(value) == fields[depth]}

    def build(vocab_size: int, window: int, **values: Any) -> nn.Module:
        wider = values[width] / fields[width]
        more_heads = values[heads] / fields[heads] if heads else 1
        for key in derived:
            ratio = more_heads if _OF_HEADS.fullmatch(key) else wider / more_heads if _OF_HEAD.fullmatch(key) else wider
            values[key] = values[key] or (fields[key] and max(1, round(fields[key] * ratio)))
        values |= {key: values[key] or window for key in lengths}
        values |= {key: (pattern * values[depth])[: values[depth]] for key, pattern in per_layer.items()}
        values = {key: value for key, value in values.items() if value != fields.get(key)}  # the class derives the rest
        ids = {"vocab_size": vocab_size, "bos_token_id": END, "eos_token_id": END, "pad_token_id": None}
        sized = config_class(**given | values | ids)
        return CausalLM(transformers.AutoModelForCausalLM.from_config(sized, dtype="float32", trust_remote_code=False))

    keyword, empty = inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.empty
    arguments = {"vocab_size": empty, "window": empty, width: None} | defaults
    signature = inspect.Signature([inspect.Parameter(key, keyword, default=value) for key, value in arguments.items()])
    vars(build)["__signature__"], build.__module__ = signature, "transformers"
    return build


def _read(path: Path) -> dict[str, Any]:
    try:
        fields = json.loads("".join(TextFile(path).lines()))
    except OSError:
        raise UsageError(f"{path} is gone. Put it back, or give `run` its new path.") from None
    except ValueError as error:
        raise UsageError(f"{path} is not JSON: {error}. Give a model's config.json.") from None
    if not isinstance(fields, dict) or not isinstance(fields.get("model_type"), str):
        raise UsageError(f'{path} names no architecture. Add a field such as "model_type": "llama".')
    return {key: value for key, value in fields.items() if key not in ("quantization_config", "architectures")}


def _config_class(model_type: str) -> Any:
    from transformers import CONFIG_MAPPING
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES as causal

    if model_type not in causal:
        advice = suggestion(model_type.lower(), [*causal]) if len(model_type) > 2 else ""
        advice = advice if advice.startswith("Did") else "Give a model_type, such as llama, gpt2 or mamba2."
        raise UsageError(f"transformers has no causal language model of type '{model_type}'. {advice}")
    return CONFIG_MAPPING[model_type]
