"""Reading the gpt2 and llama models that `transformers` saves."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..config import GPTConfig
from ..errors import FormatError
from ..tokenizers import HubTokenizer
from .configs import checked_config, pick
from .layouts import from_transformers
from .members import SHARD_INDEX, Members
from .model_file import ModelFile, Tensors
from .tensors import decode_tensors
from .vocabularies import read_tokenizer

MODEL_TYPES = ("gpt2", "llama")
GPT2_KEYS = {
    "vocab_size": "vocab_size",
    "block_size": "n_positions",
    "n_layer": "n_layer",
    "n_head": "n_head",
    "n_embd": "n_embd",
    "norm_epsilon": "layer_norm_epsilon",
}
LLAMA_KEYS = {
    "vocab_size": "vocab_size",
    "block_size": "max_position_embeddings",
    "n_layer": "num_hidden_layers",
    "n_head": "num_attention_heads",
    "n_embd": "hidden_size",
    "norm_epsilon": "rms_norm_eps",
    "n_kv_head": "num_key_value_heads",
    "rope_base": "rope_theta",
    "tie_embeddings": "tie_word_embeddings",
}
_GPT2_DEFAULTS = {"n_positions": 1024, "layer_norm_epsilon": 1e-5}
_LLAMA_DEFAULTS = {
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-6,
    "num_key_value_heads": None,
    "rope_theta": 10000.0,
    "tie_word_embeddings": False,
}
# Options that change the maths, with the values that we implement. Null is as good as absent.
_IMPLEMENTED: dict[str, list[object]] = {
    "activation_function": ["gelu_new", "gelu_fast", "gelu_pytorch_tanh"],
    "add_cross_attention": [False],
    "attention_bias": [False],
    "auto_map": [{}],
    "hidden_act": ["silu", "swish"],
    "is_causal": [True],
    "mlp_bias": [False],
    "partial_rotary_factor": [1],
    "pruned_heads": [{}],
    "quantization_config": [],
    "rope_interleaved": [False],
    "scale_attn_by_inverse_layer_idx": [False],
    "scale_attn_weights": [True],
    "sliding_window": [],
}
_ROPE_IMPLEMENTED: dict[str, list[object]] = {
    "rope_type": ["default"],
    "type": ["default"],
    "partial_rotary_factor": [1],
}
_BUFFERS = (".attn.bias", ".attn.masked_bias", ".rotary_emb.inv_freq")  # constants, not weights


def read_pretrained(members: Members, settings: Mapping[str, Any]) -> ModelFile:
    """Reads the model that `settings`, its config.json, describes."""
    _refuse_others(settings, _IMPLEMENTED)
    config = _gpt2_config(settings) if settings["model_type"] == "gpt2" else _llama_config(settings)
    tokenizer = read_tokenizer(members, settings)
    tensors = _read_shards(members)
    if config.tie_embeddings and "lm_head.weight" in tensors:
        head = tensors.pop("lm_head.weight")
        name = "wte.weight" if config.arch == "gpt2" else "embed_tokens.weight"
        if not np.array_equal(head, tensors.setdefault(name, head)):
            raise FormatError(f"tie_word_embeddings is set, but lm_head.weight differs from {name}")
    tensors = from_transformers(checked_config(config, tensors), tensors)
    chats = isinstance(tokenizer, HubTokenizer) and tokenizer.can_chat
    mode = "conversational" if chats else "completion"
    return ModelFile(config, tensors, tokenizer, meta={"mode": mode})


def _refuse_others(
    settings: Mapping[str, Any], implemented: Mapping[str, list[object]], prefix: str = ""
) -> None:
    for key, values in implemented.items():
        if settings.get(key) is not None and settings[key] not in values:
            raise FormatError(f"config.json's {prefix}{key} = {settings[key]!r} is not implemented")


def _gpt2_config(settings: Mapping[str, Any]) -> GPTConfig:
    _refuse_others(settings, {"tie_word_embeddings": [True]})
    fields = pick({**_GPT2_DEFAULTS, **settings}, GPT2_KEYS)
    if settings.get("n_inner") is not None:
        fields["mlp_factor"] = _mlp_factor(settings["n_inner"], fields["n_embd"])
    return GPTConfig(arch="gpt2", **fields)


def _llama_config(settings: Mapping[str, Any]) -> GPTConfig:
    fields = pick({**_LLAMA_DEFAULTS, **settings}, LLAMA_KEYS | {"mlp_factor": "intermediate_size"})
    fields["mlp_factor"] = _mlp_factor(fields["mlp_factor"], fields["n_embd"])
    for key in ("rope_scaling", "rope_parameters"):
        rope = settings.get(key) or {}
        if not isinstance(rope, dict):
            raise FormatError(f"config.json's {key} must be an object, not {rope!r}")
        _refuse_others(rope, _ROPE_IMPLEMENTED, f"{key}.")
        fields["rope_base"] = rope.get("rope_theta", fields["rope_base"])
    config = GPTConfig(arch="llama", **fields)
    _refuse_others(settings, {"head_dim": [config.head_size]})
    return config


def _mlp_factor(inner: object, width: object) -> float:
    if not isinstance(inner, int) or not isinstance(width, int) or width < 1:
        raise FormatError(f"the widths must be positive integers, not {width!r} and {inner!r}")
    return inner / width


def _read_shards(members: Members) -> Tensors:
    if "model.safetensors" in members:
        shards = ["model.safetensors"]
    elif SHARD_INDEX in members:
        places = members.json(SHARD_INDEX).get("weight_map")
        if not isinstance(places, dict):
            raise FormatError(f"{SHARD_INDEX} has no weight_map")
        shards = sorted(set(map(str, places.values())))
    else:
        raise FormatError(
            "model.safetensors is missing. Weights in pytorch_model.bin are a pickle, which can "
            "run code and is never read; save them again as safetensors"
        )
    tensors = {}
    for shard in shards:
        if not re.fullmatch(r"[\w.-]+\.safetensors", shard):
            raise FormatError(
                f"{SHARD_INDEX} names {shard!r}, which is not a safetensors file beside it"
            )
        for name, tensor in decode_tensors(members.read(shard), _BUFFERS).items():
            tensors[name.removeprefix("transformer.").removeprefix("model.")] = tensor
    return tensors
