"""Reads a lab's tokenizer.json, from a path or from the Hugging Face Hub."""

import json
import os
from pathlib import Path

from benchmark.common.formatting import one_line
from benchmark.datamodules.errors import DataError
from benchmark.datamodules.readers.download import why_hub_unreachable
from benchmark.datamodules.request import TOKENIZER_FILE, tokenizer_file, tokenizer_name
from benchmark.datamodules.tokenizers.tokenizer import LabTokenizer


def read_lab_tokenizer(given: str) -> LabTokenizer:
    path = _fetch(given.removeprefix("hf:")) if given.startswith("hf:") else tokenizer_file(given)
    content = path.read_bytes()
    try:
        return LabTokenizer(tokenizer_name(given), json.loads(content))
    except Exception as error:  # the library raises no narrower kind
        raise DataError(
            f"{given} is not a tokenizer in the JSON of the `tokenizers` library ({one_line(str(error))[:100]}). "
            f"Give the {TOKENIZER_FILE} that its `save`, or `save_pretrained` in `transformers`, writes."
        ) from error


def _fetch(repository: str) -> Path:
    from huggingface_hub import hf_hub_download

    obstacle, endpoint = why_hub_unreachable(), os.environ.get("HF_ENDPOINT")
    try:  # without the Hub, an earlier download still serves
        return Path(hf_hub_download(repository, TOKENIZER_FILE, endpoint=endpoint, local_files_only=bool(obstacle)))
    except Exception as error:  # the library raises many unrelated kinds
        cause = obstacle or str(error.__cause__ or error).strip().partition("\n")[0][:200].rstrip(".")
        raise DataError(
            f"Cannot get the {TOKENIZER_FILE} of hf:{repository}: {cause}. Check the name, set HF_TOKEN if it is "
            "gated, or fetch that file and give its path as --tokenizer."
        ) from error
