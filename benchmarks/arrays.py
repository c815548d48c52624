"""Arrangements, products, transforms and random numbers, beside NumPy and PyTorch."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from common import Benchmark, Row, Settings
from elementwise import Work, libraries, race

import nanogpt as ng


def padded(mode: str) -> Work:
    def work(xp: Any, a: Any, b: Any) -> Any:
        if xp in (ng, np):
            return xp.pad(a, 3, mode)
        return xp.nn.functional.pad(a[None], (3, 3, 3, 3), mode)

    return work


def joined(axis: int) -> Work:
    return lambda xp, a, b: (ng.concat if xp is ng else xp.concatenate)((a, b), axis=axis)


def zeros(xp: Any, a: Any, b: Any) -> Any:
    return xp.zeros(a.shape, dtype=a.dtype, **({} if xp is np else {"device": a.device}))


def drawn(ours: str, numpy: str, torch: str) -> Work:
    rng = np.random.default_rng(0)

    def work(xp: Any, a: Any, b: Any) -> Any:
        if xp is ng:
            return getattr(ng.random, ours)(size=a.shape, device=a.device)
        return getattr(rng, numpy)(a.shape, np.float32) if xp is np else getattr(xp, torch)(a)

    return work


def transformed(name: str, n: int, unit: complex = 1) -> Work:
    """Of as many rows of n as a matrix has room for."""
    kept: dict[Any, Any] = {}

    def work(xp: Any, a: Any, b: Any) -> Any:
        if xp not in kept:
            kept[xp] = a.reshape(-1)[: len(a) ** 2 // n * n].reshape(-1, n) * unit
        return getattr(xp.fft, name)(kept[xp])

    return work


SMALL: dict[str, Work] = {
    "reshape": lambda xp, a, b: xp.reshape(a, (2, 8)),
    "concat": joined(0),
    "stack": lambda xp, a, b: xp.stack((a, b)),
    "matmul": lambda xp, a, b: xp.matmul(a, b),
    "zeros": zeros,
}
COPIES: dict[str, Work] = {
    "concat, rows": joined(0),
    "concat, columns": joined(1),
    "stack, last axis": lambda xp, a, b: xp.stack((a, b), axis=-1),
    "pad, constant": padded("constant"),
    "pad, reflect": padded("reflect"),
    "transposed copy": lambda xp, a, b: a.T.reshape(-1),
    "channels to the end": lambda xp, a, b: xp.moveaxis(a.reshape(8, 32, -1), 1, 2).reshape(-1),
    "tril": lambda xp, a, b: xp.tril(a),
}
PRODUCTS: dict[str, Work] = {
    "a @ b": lambda xp, a, b: a @ b,
    "a.T @ b": lambda xp, a, b: a.T @ b,
    "a @ b.T": lambda xp, a, b: a @ b.T,
    "a.T @ b.T": lambda xp, a, b: a.T @ b.T,
    "a[:, ::2] @ b[::2]": lambda xp, a, b: a[:, ::2] @ b[::2],
    "a @ vector": lambda xp, a, b: a @ b[0],
    "batches of 64x64": lambda xp, a, b: a.reshape(-1, 64, 64) @ b.reshape(-1, 64, 64),
    "batches of 4x4": lambda xp, a, b: a.reshape(-1, 4, 4) @ b.reshape(-1, 4, 4),
    "complex": lambda xp, a, b: (a * 1j) @ (b * 1j),
    "einsum bqhd,bkhd->bhqk": lambda xp, a, b: xp.einsum(
        "bqhd,bkhd->bhqk", a.reshape(-1, 128, 8, 64), b.reshape(-1, 128, 8, 64)
    ),
    "qr of a quarter": lambda xp, a, b: xp.linalg.qr(a[::2, ::2]),
}
TRANSFORMS: dict[str, Work] = {
    **{f"fft, rows of {n}": transformed("fft", n, 1j) for n in (64, 1000, 1009, 1024, 2**20)},
    **{f"rfft, rows of {n}": transformed("rfft", n) for n in (400, 4096)},
}
DRAWS: dict[str, Work] = {
    "uniform": drawn("uniform", "random", "rand_like"),
    "normal": drawn("normal", "standard_normal", "randn_like"),
}


def group(cases: dict[str, Work], side: int, settings: Settings) -> Iterator[Row]:
    """Each case on two square matrices, beside the faster peer."""
    found = libraries(side, settings)
    for name, work in cases.items():
        ours, peer_name, peer = race(work, found, settings)
        yield Row(f"{name}, {side}x{side}", "us", ours * 1e6, peer_name, peer and peer * 1e6)


BENCHMARKS: dict[str, Benchmark] = {
    "array/small": functools.partial(group, SMALL, 4),
    "array/copies": functools.partial(group, COPIES, 2048),
    "array/products": functools.partial(group, PRODUCTS, 1024),
    "array/fft": functools.partial(group, TRANSFORMS, 1024),
    "array/random": functools.partial(group, DRAWS, 2048),
}
