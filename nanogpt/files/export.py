"""Writing a folder that `transformers` loads."""

import contextlib
import errno
import os
from pathlib import Path
from typing import Any

import numpy as np

from ..config import GPTConfig
from ..tokenizers.genai import GenaiTokenizer
from .atomic import atomic_write
from .huggingface import GPT2_KEYS, LLAMA_KEYS
from .json_limits import encode_json
from .layouts import to_transformers
from .members import MODEL_MEMBERS
from .model_file import ModelFile, Tensors
from .tensors import encode_tensors
from .translate import translated_members
from .vocabularies import tokenizer_members

# Arcee is llama without the gate. Apertus adds norms on q and k, before RoPE where genai-v2 has
# them after; that is the same, as a rotation keeps lengths.
_COUNTERPARTS = {
    "gpt2": ("gpt2", "GPT2LMHeadModel", "gelu_new"),
    "llama": ("llama", "LlamaForCausalLM", "silu"),
    "genai-v1": ("arcee", "ArceeForCausalLM", "gelu_new"),
    "genai-v2": ("apertus", "ApertusForCausalLM", "relu2"),
}


def export_model(
    folder: str | os.PathLike[str], model: ModelFile, *, dtype: str = "float32"
) -> None:
    """Writes a model for `transformers`, with any attached adapter merged into it.

    Args:
        folder: It is made if need be. An earlier export in it is replaced.
        dtype: "float32" or "float16".
    """
    model.check()
    if model.config.arch == "genai-v1" and not model.config.rotary:
        raise ValueError("transformers has no architecture for genai-v1 with rope=False")
    tokenizer = model.tokenizer
    settings = _settings(model.config) | {
        "bos_token_id": tokenizer and tokenizer.bos_id,
        "eos_token_id": tokenizer and tokenizer.eos_id,
        "pad_token_id": None,
        "dtype": dtype,
    }
    prefix = "transformer." if model.config.arch == "gpt2" else "model."
    tensors = {
        name if name == "lm_head.weight" else prefix + name: tensor
        for name, tensor in to_transformers(model.config, _merged(model)).items()
    }
    members = {
        "model.safetensors": encode_tensors(tensors, dtype, {"format": "pt"}),
        **tokenizer_members(tokenizer),
        **(translated_members(tokenizer) if isinstance(tokenizer, GenaiTokenizer) else {}),
        "config.json": encode_json("config.json", settings),
    }
    _write_folder(Path(folder), members)


def _merged(model: ModelFile) -> Tensors:
    tensors = dict(model.tensors)
    if model.attached is not None:
        adapter = model.adapters[model.attached]
        for w, (a, b) in adapter.tensors.items():
            update = np.matmul(a, b, dtype=np.float32)
            tensors[w] = tensors[w] + adapter.alpha / adapter.rank * update
    return tensors


def _settings(config: GPTConfig) -> dict[str, Any]:
    model_type, model_class, activation = _COUNTERPARTS[config.arch]
    fields = vars(config) | {"norm_epsilon": config.epsilon, "n_kv_head": config.kv_heads}
    fields["rope_base"] = float(config.rope_base)
    settings: dict[str, Any] = {"model_type": model_type, "architectures": [model_class]}
    if config.arch == "gpt2":
        settings |= {"activation_function": activation, "n_inner": config.mlp_size}
        return settings | {key: fields[field] for field, key in GPT2_KEYS.items()}
    settings |= {"hidden_act": activation, "intermediate_size": config.mlp_size}
    # Said outright, in the words of transformers 4 and 5, since Apertus has scaling by default.
    rope = {"rope_type": "default", "rope_theta": fields["rope_base"]}
    settings |= {"rope_scaling": None, "rope_parameters": rope}
    return settings | {key: fields[field] for field, key in LLAMA_KEYS.items()}


def _write_folder(folder: Path, members: dict[str, bytes]) -> None:
    for name in sorted(MODEL_MEMBERS - members.keys()):
        if (folder / name).exists():
            message = "another model's file would be read along with this one; use a new folder"
            raise FileExistsError(errno.EEXIST, message, str(folder / name))
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as files:  # no file is replaced until all are written
        for name, data in members.items():
            file = files.enter_context(atomic_write(folder / name))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())  # some file systems tell only now that they are full
