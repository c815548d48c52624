"""Where the time goes, kernel by kernel."""

import atexit
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from . import _core


class KernelTotals(NamedTuple):
    """All calls of one kernel at one shape. `flops` and `bytes` are the least the work needs."""

    kernel: str
    shape: str
    calls: int
    seconds: float
    flops: float
    bytes: float


@dataclass
class Profile:
    """Kernels, the slowest first. Printing it gives a table."""

    kernels: list[KernelTotals] = field(default_factory=list)

    def __str__(self) -> str:
        total = sum(k.seconds for k in self.kernels)
        lines = [f"{'kernel':48} {'calls':>7} {'ms':>9} {'share':>6} {'us each':>9} GFLOP/s   GB/s"]
        for k in self.kernels:
            seconds = max(k.seconds, 1e-12)
            rate = f"{k.flops / seconds / 1e9:.0f}" if k.flops else ""
            lines.append(
                f"{k.kernel + ' ' + k.shape:48} {k.calls:7} {seconds * 1e3:9.2f} "
                f"{seconds / max(total, seconds):6.1%} {seconds / k.calls * 1e6:9.1f} "
                f"{rate:>7} {k.bytes / seconds / 1e9:6.0f}"
            )
        return "\n".join([*lines, f"{'all':56} {total * 1e3:9.2f}"])


def _take() -> list[KernelTotals]:
    return sorted(map(KernelTotals._make, _core.take_profile()), key=lambda k: -k.seconds)


@contextmanager
def profile() -> Iterator[Profile]:
    """Times every kernel that runs inside, on all threads. Kernels then run one at a time."""
    result = Profile()
    before = _core.set_profiling(True)
    try:
        yield result
    finally:
        _core.set_profiling(before)
        result.kernels = _take()


if os.environ.get("NANOGPT_PROFILE", "0") not in ("", "0"):
    _core.set_profiling(True)
    atexit.register(lambda: print(Profile(_take()), file=sys.stderr))
