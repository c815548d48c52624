"""How `transformers` names and arranges a GPT's tensors, in both directions."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..config import GPTConfig
from .model_file import Tensors, check_shapes


@dataclass(frozen=True)
class Part:
    """One tensor of theirs, as some columns of one of ours.

    Attributes:
        columns: How many; they store these as rows. None if the two tensors are the same.
        rotary: Whether they pair column j of a head with j + D/2, where we pair 2j with 2j + 1.
    """

    name: str
    columns: int | None = None
    rotary: bool = False


def _gpt2_parts(config: GPTConfig) -> Iterator[tuple[str, list[Part]]]:
    yield "token_embedding", [Part("wte.weight")]
    yield "positional_embedding", [Part("wpe.weight")]
    layers = {"final_rms_norm": "ln_f"}
    for i in range(config.n_layer):
        layers[f"block_{i}_rms1"] = f"h.{i}.ln_1"
        layers[f"block_{i}_cAttn"] = f"h.{i}.attn.c_attn"
        layers[f"block_{i}_cProj"] = f"h.{i}.attn.c_proj"
        layers[f"block_{i}_rms2"] = f"h.{i}.ln_2"
        layers[f"block_{i}_mlpHidden"] = f"h.{i}.mlp.c_fc"
        layers[f"block_{i}_mlpOut"] = f"h.{i}.mlp.c_proj"
    for ours, theirs in layers.items():
        yield ours, [Part(f"{theirs}.weight")]
        yield f"{ours}_bias", [Part(f"{theirs}.bias")]


def _llama_parts(config: GPTConfig) -> Iterator[tuple[str, list[Part]]]:
    """Also those of Arcee and Apertus, the relatives of llama that can be genai-v1 and genai-v2."""
    kv_width = config.kv_heads * config.head_size
    yield "token_embedding", [Part("embed_tokens.weight")]
    yield "final_rms_norm", [Part("norm.weight")]
    if not config.tie_embeddings:
        yield "output_embedding", [Part("lm_head.weight")]
    norms = ["input_layernorm", "post_attention_layernorm"]
    if config.architecture.qk_norm:
        norms = ["attention_layernorm", "feedforward_layernorm"]
    for i in range(config.n_layer):
        attention, mlp = f"layers.{i}.self_attn", f"layers.{i}.mlp"
        qkv = [
            Part(f"{attention}.q_proj.weight", config.n_embd, rotary=True),
            Part(f"{attention}.k_proj.weight", kv_width, rotary=True),
            Part(f"{attention}.v_proj.weight", kv_width),
        ]
        hidden = ["gate_proj", "up_proj"] if config.architecture.gated else ["up_proj"]
        yield f"block_{i}_rms1", [Part(f"layers.{i}.{norms[0]}.weight")]
        yield f"block_{i}_cAttn", qkv
        yield f"block_{i}_cProj", [Part(f"{attention}.o_proj.weight", config.n_embd)]
        yield f"block_{i}_rms2", [Part(f"layers.{i}.{norms[1]}.weight")]
        yield f"block_{i}_mlpHidden", [Part(f"{mlp}.{n}.weight", config.mlp_size) for n in hidden]
        yield f"block_{i}_mlpOut", [Part(f"{mlp}.down_proj.weight", config.n_embd)]


def _parts(config: GPTConfig) -> dict[str, list[Part]]:
    return dict(_gpt2_parts(config) if config.arch == "gpt2" else _llama_parts(config))


def _regroup(rows: NDArray[Any], *head: int) -> NDArray[Any]:
    """Views each head's rows as a matrix of shape `head`, and transposes that."""
    return rows.reshape(-1, *head, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)


def from_transformers(config: GPTConfig, theirs: Tensors) -> Tensors:
    """Our tensors from theirs, whose names have no "model." or "transformer." before them.

    It empties `theirs` as it goes, so that only one layer is ever in memory twice.
    """
    layout, shapes = _parts(config), config.tensor_shapes()
    expected = {
        part.name: shapes[name] if part.columns is None else (part.columns, shapes[name][0])
        for name, parts in layout.items()
        for part in parts
    }
    check_shapes(theirs, expected)
    half = config.head_size // 2
    ours = {}
    for name, parts in layout.items():
        pieces = [theirs.pop(part.name) for part in parts]
        pieces = [
            _regroup(x, 2, half) if p.rotary else x for p, x in zip(parts, pieces, strict=True)
        ]
        joined = np.concatenate(pieces) if pieces[1:] else pieces[0]
        ours[name] = joined if parts[0].columns is None else joined.T
    return ours


def to_transformers(config: GPTConfig, ours: Tensors) -> Tensors:
    """The inverse of `from_transformers`. A norm that has no gain gets one of ones."""
    theirs: Tensors = {}
    if config.architecture.qk_norm:
        for i, side in itertools.product(range(config.n_layer), "qk"):
            theirs[f"layers.{i}.self_attn.{side}_norm.weight"] = np.ones(config.head_size)
    for name, parts in _parts(config).items():
        start = 0
        for part in parts:
            piece = ours[name] if name in ours else np.ones(config.n_embd)
            if part.columns is not None:
                piece, start = piece.T[start : start + part.columns], start + part.columns
            theirs[part.name] = _regroup(piece, config.head_size // 2, 2) if part.rotary else piece
    return theirs
