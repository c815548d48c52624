"""The table of op cases. Each gives inputs, our function of them, and the formula it must match."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import formulas as f
import numpy as np

import nanogpt as ng
from nanogpt import _core
from nanogpt.nn.attending import rope_turns


class Input(NamedTuple):
    """Normal random numbers. A weight stays float32 when the activations are 16-bit."""

    shape: tuple[int, ...]
    scale: float = 1.0
    mean: float = 0.0
    weight: bool = False
    columns: bool = False  # stored with its last two axes swapped


class Case(NamedTuple):
    name: str
    inputs: tuple[Input, ...]
    ours: Callable
    formula: Callable
    grad: bool
    half: bool  # also run with 16-bit inputs


CASES: list[Case] = []


def case(name, inputs, ours, formula=None, *, grad=True, half=True):
    inputs = tuple(x if isinstance(x, Input) else Input(x) for x in inputs)
    CASES.append(Case(name, inputs, ours, formula or ours, grad, half))


def weight(inputs, outputs):
    return Input((inputs, outputs), inputs**-0.5, weight=True, columns=True)


def vector(size, mean=0.0):
    return Input((size,), 0.3, mean, weight=True)


def positive(*shape):
    return Input(shape, 0.3, 3.0)


def integers(shape, low, high):
    return np.random.default_rng(high).integers(low, high, shape, dtype=np.int32)


def on(x, array):
    whole = np.asarray(array).dtype.kind == "i"
    return ng.asarray(array, dtype="int32" if whole else None, device=x.device)


def elementwise():
    for a, b in [((), ()), ((1031,), (1031,)), ((3, 1, 17), (5, 1)), ((130, 257), (257,))]:
        case(f"arithmetic {a} {b}", [a, positive(*b)], lambda x, y: (x + y) * x - x / y - (1 - x))
    case(
        "functions",
        [positive(7, 33)],
        lambda x: ng.exp(x) * ng.log(x) / ng.sqrt(x),
        lambda x: np.exp(x) * np.log(x) / np.sqrt(x),
    )
    case("maximum", [(9, 31), (31,)], ng.maximum, lambda a, b: np.where(a.real >= b.real, a, b))
    for name in ("relu2", "gelu", "silu"):
        case(name, [Input((5, 67), 3)], getattr(ng.nn, name), partial(f.activate, name=name))
    case("gelu far out", [Input((300,), 60)], ng.nn.gelu, partial(f.activate, name="gelu"))
    case("slices", [(9, 70, 5)], lambda x: x[1:8:3, ::-2, 2] * x[0, 3:38, 4] + x[4, None, :35, 0])
    case("transposed copy", [(67, 131)], lambda x: x.T.reshape(-1) * 2)
    case("seven axes", [(2, 3, 2, 3, 2, 3, 2)] * 2, lambda x, y: x.T * y)
    case("softmax", [(6, 45)], ng.nn.softmax, lambda x: np.exp(f.log_softmax(x)))


def reductions():
    for shape, axis in [
        ((7001,), None),
        ((33, 257), 1),
        ((1025, 65), 0),
        ((5, 67, 3), 1),
        ((4, 5, 6), (0, 2)),
        ((3, 1), 1),
    ]:
        ours, formula = partial(ng.mean, axis=axis), partial(np.mean, axis=axis)
        case(f"mean {shape} {axis}", [Input(shape, mean=1)], ours, formula)
    case("long sum", [Input((300001,), mean=1)], partial(ng.sum, dtype=ng.float32), np.sum)
    for shape, axis in [((5001,), 0), ((33, 257), 1), ((130, 9), 0)]:
        ours, formula = partial(ng.max, axis=axis), partial(f.maximum, axis=axis)
        case(f"max {shape} {axis}", [Input(shape, mean=-9)], ours, formula, half=False)


def products():
    """The two gradients of each case cover further layouts."""
    sizes = [(1, 1, 1), (5, 7, 3), (15, 17, 33), (64, 64, 64), (65, 63, 129), (129, 136, 72)]
    sizes += [
        (256, 128, 32),
        (24, 40, 1100),
        (1100, 24, 40),
        (13, 520, 264),
        (5, 139, 21),
        (19, 53, 37),
    ]
    for m, n, k in sizes:
        for ta, tb in [(False, False), (False, True), (True, False), (True, True)]:
            inputs = [Input((m, k), columns=ta), Input((k, n), k**-0.5, columns=tb)]
            case(f"matmul {m}x{n}x{k} {'NT'[ta]}{'NT'[tb]}", inputs, lambda a, b: a @ b)
    for a, b in [
        ((3, 17, 24), (3, 24, 9)),
        ((2, 1, 8, 16), (3, 16, 40)),
        ((7, 5), (4, 5, 3)),
        ((19,), (19, 4)),
        ((4, 19), (19,)),
        ((70, 19), (19,)),
        ((3, 2, 17), (3, 17, 70)),
    ]:
        case(f"matmul {a} {b}", [a, b], lambda x, y: x @ y)
    case("matmul of slices", [(40, 70), (70, 50)], lambda a, b: a[:33, :45] @ b[3:48, 1:42])


def layer_case(m, n, k, activation, gated=False, normed=None, grad=True):
    """With a bias and a residual; `normed` is None, or whether the norm centres."""
    width = 2 * n if gated else n

    def ours(x, w, b, r, gain=None, shift=None):
        norm = None if normed is None else (gain, shift, normed, 1e-5)
        return _core.layers(x, norm, activation, gated, r, x._dtype_name, (w, None, b))

    def formula(x, w, b, r, gain=None, shift=None):
        x = x if normed is None else f.norm(x, gain, shift, normed, 1e-5)
        return f.layer(x, w, b, activation, gated, r)

    inputs = [Input((m, k), mean=0.5), weight(k, width), vector(width), (m, n)]
    inputs += [] if normed is None else [vector(k, 1), vector(k)][: 1 + normed]
    name = f"{'layer' if grad else 'matvec'} {m}x{n}x{k} {activation} {gated} {normed}"
    case(name, inputs, ours, formula, grad=grad, half=grad)


def mlp_case(m, width, hidden, activation, gated=False):
    def ours(x, w1, b1, w2):
        norm, first, second = (None, None, False, 1e-8), (w1, None, b1), (w2, None, None)
        return _core.layers(x, norm, activation, gated, x, x._dtype_name, first, second)

    def formula(x, w1, b1, w2):
        return x + f.layer(f.norm(x), w1, b1, activation, gated) @ w2

    inner = 2 * hidden if gated else hidden
    inputs = [(m, width), weight(width, inner), vector(inner), weight(hidden, width)]
    case(f"mlp {m}x{width}x{hidden} {activation}", inputs, ours, formula)


def small_weights_case(m, n, k, dtype):
    """Weights as generation keeps them."""
    levels, ids = integers((n, k), -127, 128).astype(np.int8), integers(m, 0, n)
    scales = np.random.default_rng(0).uniform(1e-3, 2e-3, (n, -(-k // 64))).astype(np.float32)
    values = levels * (np.repeat(scales, 64, 1)[:, :k] if dtype == "int8" else np.float32(2**-9))

    def ours(x):
        w = ng.asarray(levels if dtype == "int8" else values, dtype=dtype, device=x.device)
        layer = w.T, on(x, scales) if dtype == "int8" else None, None
        rows = _core.embed(on(x, ids), w, "float32", layer[1])
        return _core.layers(x + rows, None, None, False, None, "float32", layer)

    name = f"{dtype} weights {m}x{n}x{k}"
    case(name, [(m, k)], ours, lambda x: (x + values[ids]) @ values.T, grad=False, half=False)


def low_rank_case(name, use):
    """The weight is frozen, as in LoRA."""
    w = np.float32(integers((40, 24), -9, 9) / 32).T

    def ours(x, a, b):
        return use(x, _core.low_rank_sum(on(x, w), a, b, x._dtype_name))

    inputs = [(33, 24), Input((24, 3), weight=True), Input((3, 40), 0.1, weight=True)]
    case(f"low rank {name}", inputs, ours, lambda x, a, b: use(x, w + a @ b))


def layers():
    low_rank_case("layer", lambda x, w: x @ w)
    low_rank_case("sum", lambda x, w: x @ (w * 2))
    for activation in (None, "relu2", "gelu", "silu"):
        layer_case(70, 136, 40, activation)
        layer_case(9, 7, 5, activation, normed=True)
    layer_case(33, 24, 16, "silu", gated=True, normed=False)
    for m, n, k, activation in [
        (1, 1, 3, None),
        (1, 771, 256, "relu2"),
        (2, 64, 1030, None),
        (3, 37, 96, "gelu"),
        (8, 130, 72, "silu"),
        (5, 16, 4608, None),
        (40, 100, 136, "gelu"),
    ]:
        layer_case(m, n, k, activation, grad=False)
        layer_case(m, n, k, activation, gated=activation == "silu", normed=m % 2 == 1, grad=False)
    layer_case(2, 4200, 3, "silu", gated=True, grad=False)
    for activation in ("relu2", "gelu", "silu"):
        mlp_case(130, 48, 136, activation, gated=activation == "silu")
        mlp_case(11, 6, 21, activation)
    for dtype in ("float16", "bfloat16", "int8"):
        for m, n, k in [(1, 67, 576), (4, 33, 80), (20, 70, 208), (70, 83, 1040)]:
            small_weights_case(m, n, k, dtype)
    small_weights_case(2, 9, 37, "float16")


def norms():
    layer_norm = partial(f.norm, center=True, epsilon=1e-5)
    for rows, width in [
        (1, 3),
        (7, 24),
        (67, 256),
        (300, 130),
        (600, 520),
        (5, 768),
        (3, 2051),
        (2, 9000),
    ]:
        x, size = Input((rows, width), 2, 1), f"{rows}x{width}"
        case(f"rms_norm {size}", [x], lambda x: ng.nn.rms_norm(x) + x, lambda x: f.norm(x) + x)
        case(
            f"layer_norm {size}", [x, vector(width, 1), vector(width)], ng.nn.layer_norm, layer_norm
        )
    case("rms_norm with gain", [(2, 9, 40), vector(40, 1)], ng.nn.rms_norm, f.norm)
    case("layer_norm far from 0", [Input((4, 96), 1, 40)], ng.nn.layer_norm, layer_norm, half=False)


def attention_case(batch, length, heads, kv_heads, size, base, qk_norm, scale=1.0):
    case(
        f"attention {batch}x{length} {heads}/{kv_heads}x{size} {base} {qk_norm}",
        [Input((batch, length, (heads + 2 * kv_heads) * size), scale)],
        lambda x: ng.nn.attention(x, heads, kv_heads=kv_heads, rope_base=base, qk_norm=qk_norm),
        lambda x: f.attention(x, heads, kv_heads, base, qk_norm),
    )


def cached_case(chunks, heads, kv_heads, size, window, capacity, cache=None):
    """Feeds two sequences to a ring cache, a chunk at a time."""

    def ours(qkv):
        dtype = "float32" if qkv.device == "cpu" else cache or qkv.dtype
        keys = ng.zeros((2, kv_heads, capacity, size), dtype=dtype, device=qkv.device)
        values = keys.copy()
        settings = heads, kv_heads, on(qkv, rope_turns(size, 1e4)), True, 1e-8
        out, at = ng.zeros((2, sum(chunks), heads * size), device=qkv.device), 0
        for n in chunks:
            state = on(qkv, [at, at]), keys, values, window
            out[:, at : at + n] = _core.attention(qkv[:, at : at + n], *settings, *state)
            at += n
        return out

    case(
        f"cached {sum(chunks)} {heads}/{kv_heads}x{size} {window}/{capacity} {cache or ''}".strip(),
        [(2, sum(chunks), (heads + 2 * kv_heads) * size)],
        ours,
        lambda x: f.attention(x, heads, kv_heads, 1e4, True, window),
        grad=False,
        half=cache is None,
    )


def attentions():
    for length in (1, 15, 64, 65, 130):
        attention_case(2, length, 2, 2, 64, 1e4, True)
    for size in (2, 6, 24, 32, 80, 128, 256):
        attention_case(1, 37, 2, 2, size, 1e4, size > 2)
    attention_case(1, 70, 6, 2, 16, 1e5, False)
    attention_case(2, 30, 6, 2, 16, 1e5, False)
    attention_case(2, 70, 10, 2, 6, 1e4, True)
    attention_case(3, 33, 3, 1, 8, None, True)
    attention_case(1, 260, 1, 1, 64, None, False)
    attention_case(1, 20, 2, 2, 7, None, False)
    attention_case(1, 100, 1, 1, 32, None, False, scale=4)
    cached_case([1] * 7, 2, 2, 6, 3, 3)
    cached_case([2, 3, 4, 4, 1, 3], 4, 2, 24, 3, 7)
    cached_case([70, 1, 1, 17, 1, 16, 1], 4, 2, 24, 80, 96)
    cached_case([3, 128, 1, 170, 1, 1], 3, 1, 64, 320, 320)
    cached_case([1, 300, 1], 1, 1, 64, 2100, 2100)
    cached_case([20, 1, 9, 1], 1, 1, 256, 16, 24)
    cached_case([33, 1, 1, 5, 1], 2, 2, 64, 32, 40, cache="float16")


def embedding_case(vocab, width, shape):
    ids = integers(shape, 0, vocab) ** 2 // vocab
    case(
        f"embed {vocab}x{width}",
        [(vocab, width), Input((shape[1] + 2, width), weight=True)],
        lambda table, places: _core.embed(on(table, ids), table, table._dtype_name, None, places),
        lambda table, places: table[ids] + places[:-2],
    )


def embeddings():
    for sizes in [(1, 1, (1, 1)), (80, 24, (7, 300)), (3001, 130, (3, 50)), (5, 7, (2, 9))]:
        embedding_case(*sizes)
    ids = integers((2, 3), 0, 9)
    case(
        "embed twice",
        [(9, 16)],
        lambda t: ng.nn.embedding(ids, t) * ng.nn.embedding(8 - ids, t),
        lambda t: t[ids] * t[8 - ids],
    )
    case(
        "embed at positions",
        [(9, 16), Input((12, 16), weight=True)],
        lambda t, p: _core.embed(on(t, ids), t, "float32", None, p, on(t, [9, 2])),
        lambda t, p: t[ids] + np.stack([p[9:], p[2:5]]),
        grad=False,
    )


def loss_case(rows, vocab, smoothing):
    targets = integers(rows, 0, vocab)
    targets[1::5] = -1
    case(
        f"cross_entropy {rows}x{vocab}",
        [Input((rows, vocab), 3)],
        lambda x: 3 * ng.nn.cross_entropy(x, targets, label_smoothing=smoothing),
        lambda x: 3 * f.cross_entropy(x, targets, smoothing),
    )
    case(
        f"head loss {rows}x{vocab}",
        [(rows, 8 if vocab > 5000 else 24), weight(8 if vocab > 5000 else 24, vocab)],
        lambda x, w: 3 * _core.cross_entropy(x, on(x, targets), smoothing, w),
        lambda x, w: 3 * f.cross_entropy(x @ w, targets, smoothing),
    )


def losses():
    for sizes in [(1, 2, 0), (131, 80, 0), (37, 257, 0.1), (20, 2000, 0), (3, 50257, 0.2)]:
        loss_case(*sizes)


def dropouts():
    seed = [123, 456]
    for shape in [(3,), (37, 256), (5, 1031)]:
        case(
            f"dropout {shape}",
            [shape, shape],
            lambda x, r: _core.dropout(x, 0.3, on(x, seed), 5, r),
            lambda x, r: r + f.dropout(x, 0.3, seed, 5),
        )


for add in (
    elementwise,
    reductions,
    products,
    layers,
    norms,
    attentions,
    embeddings,
    losses,
    dropouts,
):
    add()
