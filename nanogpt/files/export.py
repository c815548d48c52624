"""Writing a folder that `transformers` loads."""

import contextlib
import errno
import os
from pathlib import Path
from typing import Any

import numpy as np

from ..config import GPTConfig
from .atomic import atomic_write
from .huggingface import GPT2_KEYS, LLAMA_KEYS
from .layouts import to_transformers
from .members import encode_json
from .model_file import ModelFile, Tensors
from .read import MODEL_MEMBERS
from .tensors import encode_tensors
from .vocabularies import tokenizer_members


def export_model(
    folder: str | os.PathLike[str], model: ModelFile, *, dtype: str = "float32"
) -> None:
    """Writes a gpt2 or llama model for `transformers`, with any attached adapter merged into it.

    Args:
        folder: It is made if need be. An earlier export in it is replaced.
        dtype: "float32" or "float16".
    """
    model.check()
    if model.config.arch not in ("gpt2", "llama"):
        raise ValueError(f"transformers has no architecture with the maths of {model.config.arch}")
    tokenizer = model.tokenizer
    settings = _settings(model.config) | {
        "bos_token_id": tokenizer and tokenizer.bos_id,
        "eos_token_id": tokenizer and tokenizer.eos_id,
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
    fields = vars(config) | {"norm_epsilon": config.epsilon, "n_kv_head": config.kv_heads}
    if config.arch == "gpt2":
        return {
            "model_type": "gpt2",
            "architectures": ["GPT2LMHeadModel"],
            "activation_function": "gelu_new",
            "n_inner": config.mlp_size,
            **{key: fields[field] for field, key in GPT2_KEYS.items()},
        }
    return {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "hidden_act": "silu",
        "intermediate_size": config.mlp_size,
        **{key: fields[field] for field, key in LLAMA_KEYS.items()},
    }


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
