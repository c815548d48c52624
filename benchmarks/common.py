"""What the benchmarks share: settings, timing, and the rows that they report."""

import importlib.util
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

    def has_peer(self, module: str) -> bool:
        return self.peers != "none" and importlib.util.find_spec(module) is not None


class Row(NamedTuple):
    """One result. A unit that ends in "/s" is a rate; for the others less is better."""

    work: str
    unit: str
    ours: float
    peer_name: str = ""
    peer: float | None = None

    def __str__(self) -> str:
        text = f"{self.work:44} {_figure(self.ours):>10} {self.unit:9}"
        if self.peer is None:
            return text
        ratio = self.ours / self.peer if self.unit.endswith("/s") else self.peer / self.ours
        return f"{text} {_figure(self.peer):>10} {ratio:6.2f}x  {self.peer_name}"


HEADER = f"{'work':44} {'ours':>10} {'':9} {'peer':>10} {'ratio':>7}"
Benchmark = Callable[[Settings], Iterator[Row]]


def beside(work: str, unit: str, ours: float, peers: dict[str, float]) -> list[Row]:
    """A row for each peer, or one without any."""
    return [Row(work, unit, ours, *peer) for peer in peers.items()] or [Row(work, unit, ours)]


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
    warm = time.perf_counter() + settings.gpu * min(settings.seconds, 0.5)
    while time.perf_counter() < warm:  # an idle GPU has lowered its clock
        round_of(3)
    calls = max(int(settings.seconds / 10 / round_of(1)), 1)
    deadline = time.perf_counter() + settings.seconds
    rounds: list[float] = []
    while len(rounds) < 3 or time.perf_counter() < deadline:
        rounds.append(round_of(calls))
    return statistics.median(rounds)
