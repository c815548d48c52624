"""Matrix products in true fp32 beside PyTorch, and the speed at which memory can be read."""

import functools
import math
import os
import time
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from common import Benchmark, Row, Settings, beside, seconds_per_call

import nanogpt as ng

STREAMED_SHAPE = 1 << 18, 1024  # 1 GiB of float32, which no cache holds


def product(m: int, n: int, k: int, settings: Settings) -> Iterator[Row]:
    rng, work = np.random.default_rng(0), 2e-9 * m * n * k
    a, b = (
        ng.asarray(rng.standard_normal(shape, np.float32), device=settings.device)
        for shape in ((m, k), (k, n))
    )
    ours = seconds_per_call(lambda: a @ b, settings, lambda: ng.synchronize(settings.device))
    peers = {}
    if settings.has_peer("torch"):
        import torch_gpt

        call = torch_gpt.product(m, n, k, settings.gpu)
        peers["PyTorch"] = work / seconds_per_call(call, settings, torch_gpt.wait)
    yield from beside(f"fp32 product, {m}x{n}x{k}", "GFLOP/s", work / ours, peers)


def large_product(settings: Settings) -> Iterator[Row]:
    size = 4096 if settings.gpu else 2048
    yield from product(size, size, size, settings)


def seconds_and_bandwidth(call: Callable[[], object], settings: Settings) -> tuple[float, float]:
    """A call's time, and the GB/s at which the CPU reads memory in between calls.

    That is the better of a NumPy maximum on each core, and one long product of ours. It drifts on a
    shared machine, so both figures come from one round: the one with the median ratio.
    """
    matrix, cores = ng.zeros(STREAMED_SHAPE, device="cpu") + 1, len(os.sched_getaffinity(0))
    parts = np.array_split(np.asarray(matrix).view(np.int32).ravel(), cores)
    call()
    rounds: list[tuple[float, float]] = []
    deadline = time.perf_counter() + settings.seconds
    with ThreadPoolExecutor(cores) as pool:
        calls = [call, lambda: matrix @ matrix[0], lambda: list(pool.map(np.max, parts))]
        while len(rounds) < 5 or time.perf_counter() < deadline:
            seconds, *reads = (timeit.timeit(each, number=1) for each in calls)
            rounds.append((seconds, matrix.nbytes / min(reads) / 1e9))
    return sorted(rounds, key=math.prod)[len(rounds) // 2]


BENCHMARKS: dict[str, Benchmark] = {
    "product/large": large_product,
    "product/odd": functools.partial(product, 1400, 3001, 320),
    "product/vector": functools.partial(product, 1, 4096, 4096),
}
