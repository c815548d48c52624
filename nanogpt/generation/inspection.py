"""A decoding step that also shows the model's insides."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core, ops
from ..tensor import Tensor
from .options import Options
from .results import Token
from .session import Session

ON_DEVICE = ("attention", "hidden", "lens", "sublayers", "features")


def log_softmax(logits: NDArray[Any]) -> NDArray[np.float64]:
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


def _stack(tensors: list[Tensor]) -> Tensor:
    """[stream, layer, ...] from a tensor [stream, ...] for each layer."""
    return ops.stack(tensors, axis=1).astype("float32")


def _scores(session: Session, layer: int, qkv: Tensor) -> Tensor:
    """[stream, head, slot]: the newest query against every slot of the cache.

    Attention treats queries and keys alike, so passing the queries as keys leaves them in a cache
    of their own, rotated and normed just as the real call saw them.
    """
    c, streams = session.config, session.streams
    thrice = ops.broadcast_to(qkv[:, :, None, : c.n_embd], (streams, 1, 3, c.n_embd))
    queries = ops.zeros((streams, c.n_head, 1, c.head_size), device=qkv.device)
    settings = session.tensors.get("rope_turns"), c.architecture.qk_norm, c.epsilon
    packed, cache = thrice.reshape(streams, 1, -1), (session.positions, queries, queries.copy())
    _core.attention(packed, c.n_head, c.n_head, *settings, *cache, 1)
    keys = ops.permute_dims(session.cache[f"block_{layer}_keys"], (0, 1, 3, 2))
    scores = queries.reshape(streams, c.kv_heads, -1, c.head_size) @ keys
    return scores.reshape(streams, c.n_head, -1) / math.sqrt(c.head_size)


def _normed(session: Session, name: str, x: Tensor) -> Tensor:
    gain, shift = session.tensors.get(name), session.tensors.get(f"{name}_bias")
    return _core.norm(x, (gain, shift, session.config.architecture.bias, session.config.epsilon))


def _step(session: Session, wanted: Collection[str]) -> dict[str, Tensor]:
    network = session.network()
    x, qkvs, outputs, sublayers = network.embed(session.pending), [], [], []
    for i in range(session.config.n_layer):
        before, (x, qkv, middle) = x, network.block(i, x)
        if "sublayers" in wanted:
            parts = [_normed(session, f"block_{i}_rms1", before), middle - before]
            parts += [_normed(session, f"block_{i}_rms2", middle), x - middle]
            sublayers.append(_stack([part[:, 0] for part in parts]))
        qkvs.append(qkv)
        outputs.append(x)
    logits = network.logits(x)
    seen = {"logits": logits[:, 0].copy()}
    if "attention" in wanted:
        seen["attention"] = _stack([_scores(session, i, qkv) for i, qkv in enumerate(qkvs)])
    if "hidden" in wanted or "lens" in wanted:
        seen["hidden"] = _stack([x[:, 0] for x in outputs])
    if "lens" in wanted:
        seen["lens"] = network.logits(seen["hidden"])
    if "sublayers" in wanted:
        seen["sublayers"] = _stack(sublayers)
    if "features" in wanted:
        seen["features"] = network.features(x)[:, 0]
    session.sample(logits)
    return seen


def inspect_step(
    session: Session, options: Options, positions: list[int], step: int
) -> list[Token]:
    """Each stream's next token, with what the options ask for."""
    wanted = tuple(name for name in ON_DEVICE if name in options.inspect)
    tensors = session.run(("inspect", wanted), lambda: _step(session, wanted))
    arrays = {name: t.numpy() for name, t in tensors.items()}
    tokens = [Token(drawn[0]) for drawn in session.take_drawn(1)]
    for i, (token, position) in enumerate(zip(tokens, positions, strict=True)):
        if token.id < 0:
            continue
        found: dict[str, Any] = {name: array[i].copy() for name, array in arrays.items()}
        log_p = log_softmax(found["logits"] / np.float32(options.temperature or 1))
        p = np.exp(log_p)
        found["distribution"] = p.astype(np.float32)
        found["probability"] = float(p[token.id])
        # Not `p @ log_p`: BLAS would leave its threads spinning on the cores that decode.
        found["confidence"] = 1 + float((p * log_p).sum()) / math.log(max(len(p), 2))
        if "attention" in wanted:
            slots = (
                np.arange(max(position + 1 - session.window, 0), position + 1) % session.capacity
            )
            found["attention"] = np.exp(log_softmax(found["attention"][..., slots]), dtype="f4")
        for name in options.inspect:
            setattr(token, name, found[name])
        if step < len(options.targets):
            token.loss = -float(log_softmax(found["logits"])[options.targets[step]])
    return tokens
