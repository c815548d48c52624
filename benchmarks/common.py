"""What the benchmarks share: settings, timing, and the rows that they report."""

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Settings:
    device: str
    peers: str  # "best", "eager" (no compile wait) or "none"
    seconds: float  # to spend on each timing, at least

    @property
    def gpu(self) -> bool:
        return self.device != "cpu"


class Row(NamedTuple):
    """One result. A unit that ends in "/s" is a rate; for the others less is better."""

    work: str
    unit: str
    ours: float
    peer_name: str = ""
    peer: float | None = None

    def __str__(self) -> str:
        text = f"{self.work:34} {_figure(self.ours):>10} {self.unit:9}"
        if self.peer is None:
            return text
        ratio = self.ours / self.peer if self.unit.endswith("/s") else self.peer / self.ours
        return f"{text} {_figure(self.peer):>10} {ratio:6.2f}x  {self.peer_name}"


HEADER = f"{'work':34} {'ours':>10} {'':9} {'peer':>10} {'ratio':>7}"
Benchmark = Callable[[Settings], Iterator[Row]]


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def seconds_per_call(
    call: Callable[[], object], settings: Settings, wait: Callable[[], object] = lambda: None
) -> float:
    """The median over rounds of calls, after a warm-up. `wait` drains a device's queue."""

    def round_of(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        wait()
        return (time.perf_counter() - start) / calls

    round_of(1)
    calls = max(int(settings.seconds / 10 / round_of(1)), 1)
    deadline = time.perf_counter() + settings.seconds
    rounds: list[float] = []
    while len(rounds) < 3 or time.perf_counter() < deadline:
        rounds.append(round_of(calls))
    return statistics.median(rounds)
