"""config.json in a zip: the browser library's for its architectures, and ours for the others."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ..config import GPTConfig
from ..errors import FormatError
from .model_file import Tensors

MAX_BLOCK_SIZE = 1 << 20
OUR_TYPE = "nanogpt"
_GENAI_TYPES = {
    "GenAI_NanoGPT_v2": "genai-v2",
    "GenAI_NanoGPT_v1": "genai-v1",
    "GenAI_NanoGPT_1": "genai-v1",  # as releases before 0.15 spell it
}
MODEL_TYPES = (*_GENAI_TYPES, OUR_TYPE)
_GENAI_KEYS = {
    "vocab_size": "vocab_size",
    "n_embd": "hidden_size",
    "n_layer": "num_hidden_layers",
    "n_head": "num_attention_heads",
    "block_size": "block_size",
    "mlp_factor": "mlpFactor",
}
_MANIFEST_KEYS = {
    "vocab_size": "vocabSize",
    "n_embd": "nEmbed",
    "n_layer": "nLayer",
    "n_head": "nHead",
    "block_size": "blockSize",
    "mlp_factor": "mlpFactor",
}


def encode_config(config: GPTConfig) -> dict[str, Any]:
    model_type = next((t for t, arch in _GENAI_TYPES.items() if arch == config.arch), None)
    if model_type is None:
        # Keys that the browser library does not know, so it fails and does not run the wrong maths.
        return {"model_type": OUR_TYPE, **dataclasses.asdict(config)}
    settings = {key: getattr(config, field) for field, key in _GENAI_KEYS.items()}
    if config.arch == "genai-v1":
        settings["useRope"] = config.rotary
    return {"model_type": model_type, **settings}


def decode_config(settings: Mapping[str, Any], tensors: Tensors) -> GPTConfig:
    if settings["model_type"] == OUR_TYPE:
        keys = {field.name: field.name for field in dataclasses.fields(GPTConfig)}
        return checked_config(GPTConfig(**pick(settings, keys)), tensors)
    return _genai_config(_GENAI_TYPES[settings["model_type"]], settings, _GENAI_KEYS, tensors)


def decode_manifest_config(settings: Mapping[str, Any], tensors: Tensors) -> GPTConfig:
    return _genai_config("genai-v1", settings, _MANIFEST_KEYS, tensors)


def _genai_config(
    arch: str, settings: Mapping[str, Any], keys: Mapping[str, str], tensors: Tensors
) -> GPTConfig:
    fields = pick({"mlpFactor": 4, **settings}, keys)
    # vocab_size is the tokeniser's, which falls short of the embedding if BPE ran out of pairs.
    if "token_embedding" in tensors and tensors["token_embedding"].ndim == 2:
        rows = len(tensors["token_embedding"])
        fields["vocab_size"] = max(rows, GPTConfig(vocab_size=fields["vocab_size"]).vocab_size)
    has_table = "positional_embedding" in tensors
    if arch == "genai-v1" and not settings.get("useRope", not has_table):
        if not has_table:
            raise FormatError(
                "the model uses learned positions, but 'positional_embedding' is missing: "
                "@genai-fi/nanogpt does not save it, so the model cannot be recovered"
            )
        fields["rope"] = False
    return checked_config(GPTConfig(arch=arch, **fields), tensors)


def pick(settings: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, Any]:
    """GPTConfig's fields from a file's settings, given the key for each field."""
    if missing := [key for key in keys.values() if key not in settings]:
        raise FormatError(f"the configuration lacks {', '.join(missing)}")
    return {field: settings[key] for field, key in keys.items()}


def checked_config(config: GPTConfig, tensors: Tensors) -> GPTConfig:
    """Refuses the sizes that would cost time or memory before any tensor contradicts them."""
    if config.n_layer > len(tensors):
        raise FormatError(
            f"tensors are missing: there are {len(tensors)} for {config.n_layer} layers"
        )
    check_context(config)
    return config


def check_context(config: GPTConfig) -> None:
    if config.block_size > MAX_BLOCK_SIZE:
        raise ValueError(f"a context of {config.block_size} is over the limit of {MAX_BLOCK_SIZE}")
