"""Reductions, scans, sorting and indexing, beside the faster of NumPy and PyTorch."""

import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from common import Benchmark, Row, Settings, seconds_per_call
from numpy.typing import NDArray

import nanogpt as ng

Array = NDArray[Any]
Call = Callable[..., object]


class Case(NamedTuple):
    work: str
    arrays: list[Array]
    ours: Call
    numpy: Call
    torch: Call


@functools.lru_cache(maxsize=1)
def _noise(count: int) -> Array:
    return np.random.default_rng(0).standard_normal(count, np.float32)


def noise(settings: Settings, *shape: int) -> Array:
    """A size of -1 fills 64 MB on the CPU, and 512 MB on a GPU."""
    values = _noise(1 << (27 if settings.gpu else 24))
    known = abs(int(np.prod(shape)))
    return values[: len(values) // known * known if -1 in shape else known].reshape(shape)


def positions(size: int, *shape: int) -> Array:
    return np.random.default_rng(1).integers(0, size, shape)


def timed(case: Case, settings: Settings, streams: bool = False) -> Row:
    """In microseconds, or with `streams` as the rate at which the first array is read."""
    ours = [ng.asarray(a, dtype=a.dtype, device=settings.device) for a in case.arrays]
    wait = functools.partial(ng.synchronize, settings.device)
    seconds = seconds_per_call(lambda: case.ours(*ours), settings, wait)
    peers = {}
    if settings.has_peer("numpy") and not settings.gpu:
        peers["NumPy"] = seconds_per_call(lambda: case.numpy(*case.arrays), settings)
    if settings.has_peer("torch"):
        import torch
        import torch_gpt

        theirs = [torch.from_numpy(a).to("cuda" if settings.gpu else "cpu") for a in case.arrays]
        peers["PyTorch"] = seconds_per_call(lambda: case.torch(*theirs), settings, torch_gpt.wait)

    def figure(time: float) -> float:
        return case.arrays[0].nbytes / time / 1e9 if streams else time * 1e6

    row = Row(case.work, "GB/s" if streams else "us", figure(seconds))
    best = min(peers, key=peers.__getitem__, default=None)
    return row._replace(peer_name=best, peer=figure(peers[best])) if best else row


def reduction(name: str, x: Array, axis: Any = None, transposed: bool = False) -> Case:
    def call(function: Call) -> Call:
        return (lambda t: function(t.T)) if transposed else function

    ours, numpy = getattr(ng, name), getattr(np, name)
    method = {"max": "amax", "min": "amin"}.get(name, name)
    shape = "x".join(map(str, x.shape)) + ".T" * transposed
    return Case(
        f"{name}, {x.dtype} {shape}" + f", axis {axis}" * (axis is not None),
        [x],
        call(lambda t: ours(t, axis=axis)),
        call(lambda a: numpy(a, axis=axis)),
        call(lambda t: getattr(t, method)() if axis is None else getattr(t, method)(axis)),
    )


def small_reductions(settings: Settings) -> Iterator[Row]:
    x = noise(settings, 8, 8)
    for name in "sum", "mean", "max", "argmax":
        for axis in None, 1:
            yield timed(reduction(name, x, axis), settings)


def large_reductions(settings: Settings) -> Iterator[Row]:
    matrix, narrow = noise(settings, -1, 4096), noise(settings, -1, 3)
    cases = [
        *(reduction(name, matrix, a) for name in ("sum", "max", "argmax") for a in (None, 0, 1)),
        *(reduction("sum", matrix, axis, transposed=True) for axis in (None, 0, 1)),
        *(reduction("sum", narrow, axis) for axis in (0, 1)),
        reduction("argmax", noise(settings, -1, 10), 1),
        reduction("max", noise(settings, -1, 101), 1),
        reduction("sum", noise(settings, -1, 1001), 0),
        reduction("mean", noise(settings, -1, 64, 28, 28), (0, 2, 3)),
        reduction("var", matrix, 1),
        reduction("sum", matrix.astype(np.float16), 1),
        reduction("sum", matrix.view(np.int32)),
        reduction("max", matrix.view(np.int64), 0),
        reduction("sum", matrix.view(np.uint8)),
    ]
    for case in cases:
        yield timed(case, settings, streams=True)


def scans(settings: Settings) -> Iterator[Row]:
    for shape, axis in ((1 << 22,), 0), ((2048, 2048), 0), ((2048, 2048), 1):
        theirs = functools.partial(lambda a, t: t.cumsum(a), axis)
        ours = functools.partial(ng.cumulative_sum, axis=axis)
        work = f"cumulative_sum, {shape}, axis {axis}"
        yield timed(Case(work, [noise(settings, *shape)], ours, theirs, theirs), settings)


def sorts(settings: Settings) -> Iterator[Row]:
    shapes = (1 << 21,), (256, 4096), (4096, 256), (1 << 16, 16)
    cases = [
        Case(f"argsort, {s}", [noise(settings, *s)], ng.argsort, np.argsort, lambda t: t.argsort())
        for s in shapes
    ]
    long, ids = noise(settings, 1 << 21), positions(50000, 1 << 21)
    cases += [
        Case(f"sort, {long.shape}", [long], ng.sort, np.sort, lambda t: t.sort()),
        Case(
            "top_k, 50 of (32, 50257)",
            [noise(settings, 32, 50257)],
            lambda t: ng.top_k(t, 50),
            lambda a: np.argpartition(a, -50),
            lambda t: t.topk(50),
        ),
        Case("unique, 2M int64", [ids], ng.unique, np.unique, lambda t: t.unique()),
        Case(
            "searchsorted, 2M in 65536",
            [np.sort(long[: 1 << 16]), long],
            ng.searchsorted,
            np.searchsorted,
            lambda a, t: importlib.import_module("torch").searchsorted(a, t),
        ),
    ]
    for case in cases:
        yield timed(case, settings)


def _index(x: Any, index: Any) -> object:
    return x[index]


def _assign(x: Any, index: Any, values: Any) -> None:
    x[index] = values


def gathers(settings: Settings) -> Iterator[Row]:
    long, table = noise(settings, 1 << 22), noise(settings, 32768, 256)
    cases = [
        Case("x[i], 4 rows of (8, 8)", [noise(settings, 8, 8), positions(8, 4)], *[_index] * 3),
        Case("x[i], 4M of 4M", [long, positions(1 << 22, 1 << 22)], *[_index] * 3),
        Case("x[i], 16384 rows of 256", [table, positions(32768, 16384)], *[_index] * 3),
        Case("x[mask], half of 4M", [long, long > 0], *[_index] * 3),
        Case(
            "take_along_axis, (32768, 256)",
            [table, positions(256, 32768, 256)],
            ng.take_along_axis,
            lambda a, i: np.take_along_axis(a, i, 1),
            lambda t, i: t.gather(1, i),
        ),
    ]
    for case in cases:
        yield timed(case, settings)


def scatters(settings: Settings) -> Iterator[Row]:
    long, rows = noise(settings, 1 << 20), noise(settings, 16384, 256)
    cases = [
        Case(
            "x[i] = v, 1M of 1M", [long.copy(), positions(1 << 20, 1 << 20), long], *[_assign] * 3
        ),
        Case(
            "segment_sum, 16384 rows of 256 into 1000",
            [rows, positions(1000, 16384)],
            lambda t, i: ng.segment_sum(t, i, 1000),
            lambda a, i: np.add.at(np.zeros((1000, 256), np.float32), i, a),
            lambda t, i: t.new_zeros(1000, 256).index_add_(0, i, t),
        ),
        Case(
            "bincount, 1M into 10",
            [positions(10, 1 << 20)],
            ng.bincount,
            np.bincount,
            lambda t: t.bincount(),
        ),
    ]
    for case in cases:
        yield timed(case, settings)


BENCHMARKS: dict[str, Benchmark] = {
    "reduce/small": small_reductions,
    "reduce/large": large_reductions,
    "index/scan": scans,
    "index/sort": sorts,
    "index/gather": gathers,
    "index/scatter": scatters,
}
