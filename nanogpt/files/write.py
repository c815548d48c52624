"""Writing a model as a zip."""

import os

import numpy as np

from .adapters import adapter_settings
from .configs import check_context, encode_config
from .json_limits import encode_json
from .members import MODEL_MEMBERS
from .model_file import ModelFile, Tensors, some
from .read import read_remote
from .sources import is_remote_name
from .tensors import encode_tensors
from .vocabularies import tokenizer_members
from .zips import write_zip

_FORMAT = {"version": 2, "application": "@genai-fi/nanogpt"}


def write_model(
    path: str | os.PathLike[str],
    model: ModelFile,
    *,
    dtype: str = "float32",
    reference: str | None = None,
) -> None:
    """Saves a model atomically. @genai-fi/nanogpt can open it if the architecture is its own.

    Args:
        dtype: "float32", or "float16" for half the size.
        reference: A URL or Hub id, usually `model.source`. That model is fetched, and only the
            adapters and the tensors that differ from it are saved.
    """
    model.check()
    check_context(model.config)
    if taken := MODEL_MEMBERS & model.extras.keys():
        raise ValueError(f"extra files cannot have the model's own names: {some(sorted(taken))}")
    settings = encode_config(model.config) | adapter_settings(model.adapters, model.attached)
    if model.window_size is not None:
        settings["windowSize"] = model.window_size
    meta = {key: value for key, value in model.meta.items() if key != "reference"} | _FORMAT
    tensors = dict(model.tensors)
    if reference is not None:
        meta["reference"] = reference
        tensors = _changes(model, reference)
    for name, adapter in model.adapters.items():
        tensors |= adapter.named_tensors(name)
    members = {
        "config.json": encode_json("config.json", settings),
        "meta.json": encode_json("meta.json", meta),
        **_vocabulary(model),
        "model.safetensors": encode_tensors(tensors, dtype),
    }
    write_zip(path, members | model.extras)


def _vocabulary(model: ModelFile) -> dict[str, bytes]:
    """The browser library takes the embedding's rows from the length of the vocabulary."""
    return tokenizer_members(model.tokenizer and model.tokenizer.padded(model.config.vocab_size))


def _changes(model: ModelFile, reference: str) -> Tensors:
    if not isinstance(reference, str) or not is_remote_name(reference):
        raise ValueError(f"reference must be an http(s) URL or a Hub id, not {reference!r}")
    base = read_remote(reference)
    if encode_config(base.config) != encode_config(model.config):
        raise ValueError(f"the model is {model.config}, but {reference} is {base.config}")
    if _vocabulary(base) != _vocabulary(model):
        raise ValueError(f"the model's tokeniser is not that of {reference}")
    return {
        name: tensor
        for name, tensor in model.tensors.items()
        if not np.array_equal(tensor, base.tensors[name])
    }
