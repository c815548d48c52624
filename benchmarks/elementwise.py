"""Eager ops on small tensors, and elementwise ones on large tensors, beside NumPy and PyTorch."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from common import Benchmark, Row, Settings, seconds_per_call

import nanogpt as ng

Work = Callable[[Any, Any, Any], Any]  # of a library and two matrices

# With the bytes that each moves for an element.
LARGE: dict[str, tuple[Work, int]] = {
    "a + b": (lambda xp, a, b: a + b, 12),
    "a * 2": (lambda xp, a, b: a * 2, 8),
    "a / b": (lambda xp, a, b: a / b, 12),
    "a += b": (lambda xp, a, b: a.__iadd__(b), 12),
    "a + row": (lambda xp, a, b: a + b[0], 8),
    "a * column": (lambda xp, a, b: a * b[:, :1], 8),
    "a + b.T": (lambda xp, a, b: a + b.T, 12),
    "a[:, 1:] - a[:, :-1]": (lambda xp, a, b: a[:, 1:] - a[:, :-1], 8),
    "a < b": (lambda xp, a, b: a < b, 9),
    "where(a < b, a, b)": (lambda xp, a, b: xp.where(a < b, a, b), 22),
    "maximum": (lambda xp, a, b: xp.maximum(a, b), 12),
    "exp": (lambda xp, a, b: xp.exp(b), 8),
    "log": (lambda xp, a, b: xp.log(b), 8),
    "sqrt": (lambda xp, a, b: xp.sqrt(b), 8),
    "sin": (lambda xp, a, b: xp.sin(b), 8),
    "tanh": (lambda xp, a, b: xp.tanh(b), 8),
    "b ** 1.7": (lambda xp, a, b: b**1.7, 8),
    "a % b": (lambda xp, a, b: a % b, 12),
}
SMALL: dict[str, Work] = {
    **{name: LARGE[name][0] for name in ("a + b", "a * 2", "a += b", "a < b", "exp", "tanh")},
    "a[1]": lambda xp, a, b: a[1],
    "a.T": lambda xp, a, b: a.T,
    "reshape": lambda xp, a, b: a.reshape(2, 8),
    "sum": lambda xp, a, b: xp.sum(a),
    "a @ b": lambda xp, a, b: a @ b,
}


def libraries(side: int, settings: Settings) -> dict[str, tuple[Any, ...]]:
    """Each library with its matrices, and the function that waits for it."""
    arrays = np.random.default_rng(0).random((2, side, side), np.float32) + 0.5
    ours = [ng.asarray(x, device=settings.device).copy() for x in arrays]
    found = {"ours": (ng, *ours, lambda: ng.synchronize(settings.device))}
    if settings.peers != "none" and not settings.gpu:
        found["NumPy"] = np, *map(np.copy, arrays), lambda: None
    if settings.has_peer("torch"):
        import torch
        import torch_gpt

        theirs = [torch.tensor(x, device="cuda" if settings.gpu else "cpu") for x in arrays]
        found["PyTorch"] = torch, *theirs, torch_gpt.wait
    return found


def race(work: Work, found: dict[str, tuple[Any, ...]], settings: Settings) -> tuple[Any, ...]:
    """Our seconds, then the faster peer's name and seconds."""
    seconds = {
        name: seconds_per_call(functools.partial(work, *arguments), settings, wait)
        for name, (*arguments, wait) in found.items()
    }
    return seconds.pop("ours"), *min(seconds.items(), key=lambda peer: peer[1], default=("", None))


def small(settings: Settings) -> Iterator[Row]:
    found = libraries(4, settings)
    for name, work in SMALL.items():
        ours, peer_name, peer = race(work, found, settings)
        yield Row(f"{name}, 4x4", "us", ours * 1e6, peer_name, peer and peer * 1e6)


def large(on_cpu: int, on_gpu: int, settings: Settings) -> Iterator[Row]:
    side = on_gpu if settings.gpu else on_cpu
    found = libraries(side, settings)
    for name, (work, size) in LARGE.items():
        ours, peer_name, peer = race(work, found, settings)
        moved = size * side**2 / 1e9
        yield Row(f"{name}, {side}x{side}", "GB/s", moved / ours, peer_name, peer and moved / peer)


def fused(settings: Settings) -> Iterator[Row]:
    _, a, b, wait = libraries(8192 if settings.gpu else 2048, settings)["ours"]

    def chain() -> None:
        a[...] = ng.tanh(ng.sin(a) * b + ng.exp(-a)) / (1 + ng.log1p(b)) + ng.sqrt(b)

    ours, eager = (seconds_per_call(call, settings, wait) for call in (ng.compile(chain), chain))
    yield Row(f"eleven ops compiled, {a.shape}", "us", ours * 1e6, "ours, eager", eager * 1e6)


BENCHMARKS: dict[str, Benchmark] = {
    "elementwise/small": small,
    "elementwise/fused": fused,
    "elementwise/cached": functools.partial(large, 1001, 2001),
    "elementwise/large": functools.partial(large, 4096, 8192),
}
