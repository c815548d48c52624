"""The llama.cpp peer, on GGUF files of the same shapes with random weights.

It has no genai architectures, so GPT-2's stands in for them. For a build that suits the processor:
    pip install --no-binary llama-cpp-python llama-cpp-python gguf
"""

import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import gguf
import llama_cpp as llama
import numpy as np
from common import Settings, seconds_per_call

from nanogpt import GPTConfig

TYPES = {"": "F32", "fp16": "F16", "int8": "Q8_0"}
_SILENCE = llama.llama_log_callback(lambda *message: None)


def _tensor_shapes(config: GPTConfig) -> dict[str, tuple[int, ...]]:
    """By GGUF's names; a matrix is [outputs, inputs]."""
    width, inside, keys = config.n_embd, config.mlp_size, config.kv_heads * config.head_size
    block = {"attn_norm": (width,), "attn_output": (width, width), "ffn_norm": (width,)}
    block |= {"ffn_up": (inside, width), "ffn_down": (width, inside)}
    if config.arch == "llama":
        block |= {"attn_q": (width, width), "attn_k": (keys, width), "attn_v": (keys, width)}
        block |= {"ffn_gate": (inside, width)}
    else:
        block |= {"attn_qkv": (3 * width, width)}
    layers = {f"blk.{i}.{k}": shape for i in range(config.n_layer) for k, shape in block.items()}
    layers["output_norm"] = (width,)
    shapes = {"token_embd.weight": (config.vocab_size, width)}
    shapes |= {f"{name}.weight": shape for name, shape in layers.items()}
    if config.arch == "gpt2":
        shapes |= {f"{name}.bias": shape[:1] for name, shape in layers.items()}
        shapes["position_embd.weight"] = (config.block_size, width)
    return shapes


def _write(path: Path, config: GPTConfig, weights: str) -> None:
    file = gguf.GGUFWriter(path, config.arch)
    file.add_context_length(config.block_size)
    file.add_embedding_length(config.n_embd)
    file.add_feed_forward_length(config.mlp_size)
    file.add_block_count(config.n_layer)
    file.add_head_count(config.n_head)
    file.add_head_count_kv(config.kv_heads)
    file.add_layer_norm_eps(config.epsilon)
    file.add_layer_norm_rms_eps(config.epsilon)
    file.add_vocab_size(config.vocab_size)
    file.add_tokenizer_model("none")
    rng = np.random.default_rng(0)
    for name, shape in _tensor_shapes(config).items():
        if len(shape) == 1:
            file.add_tensor(name, np.full(shape, name.endswith("weight"), np.float32))
            continue
        kind = gguf.GGMLQuantizationType["F32" if "position" in name else TYPES[weights]]
        values = 0.02 * rng.standard_normal(shape, np.float32)
        file.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


def _time(model: Any, length: int, passes: int, flash: bool, settings: Settings) -> float:
    options = llama.llama_context_default_params()
    options.n_ctx, options.flash_attn_type = length * passes, int(flash)
    options.n_threads = options.n_threads_batch = len(os.sched_getaffinity(0))
    context, sampler = llama.llama_init_from_model(model, options), llama.llama_sampler_init_dist(0)
    ids = (llama.llama_token * length)(*range(length))

    def generate() -> None:
        llama.llama_memory_clear(llama.llama_get_memory(context), False)
        for _ in range(passes):
            if status := llama.llama_decode(context, llama.llama_batch_get_one(ids, length)):
                raise RuntimeError(f"llama_decode returned {status}")
            ids[-1] = llama.llama_sampler_sample(sampler, context, -1)

    result = seconds_per_call(generate, settings)
    llama.llama_sampler_free(sampler)
    llama.llama_free(context)
    return result


def seconds(
    config: GPTConfig, weights: str, length: int, passes: int, settings: Settings
) -> dict[str, float]:
    """For so many passes that each end in a sampled token, with flash attention if it helps."""
    llama.llama_log_set(_SILENCE, None)
    llama.llama_backend_init()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.gguf")
        _write(path, config if config.arch == "llama" else replace(config, arch="gpt2"), weights)
        options = llama.llama_model_default_params()
        options.use_mmap = False
        model = llama.llama_model_load_from_file(bytes(path), options)
    if not model:
        raise RuntimeError("llama.cpp cannot load the model")
    best = min(_time(model, length, passes, flash, settings) for flash in (False, True))
    llama.llama_model_free(model)
    return {f"llama.cpp {TYPES[weights]}": best}
