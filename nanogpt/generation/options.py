"""The options of a request."""

import secrets
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..arguments import integer, number
from ..model.parameters import Attached

INSPECTABLE = (
    "probability",
    "confidence",
    "logits",
    "distribution",
    "attention",
    "hidden",
    "lens",
    "sublayers",
    "features",
)
COLDEST = 1e-6  # below this, a temperature is as good as 0

# ng_sampler.
SAMPLER = np.dtype(
    [
        ("temperature", "f4"),
        ("top_k", "i4"),
        ("top_p", "f4"),
        ("min_p", "f4"),
        ("repetition_penalty", "f4"),
        ("seed", "u4", 2),
        ("drawn", "u4"),
    ]
)


def _strings(name: str, value: str | Iterable[str] | None) -> tuple[str, ...]:
    strings = (value,) if isinstance(value, str) else tuple(value or ())
    if not all(isinstance(s, str) and s for s in strings):
        raise ValueError(f"{name} must be non-empty strings, not {value!r}")
    return strings


class Options:
    """The arguments of `Generator.generate`, which describes them, checked."""

    def __init__(
        self,
        max_tokens: int = 200,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        ignore_eos: bool = False,
        *,
        min_p: float | None = None,
        repetition_penalty: float = 1.0,
        stop: str | Iterable[str] | None = None,
        adapter: str | Attached | None = Attached.ADAPTER,
        continue_last: bool = False,
        inspect: str | Iterable[str] | None = None,
        targets: Iterable[int] | None = None,
    ) -> None:
        self.max_tokens = integer("max_tokens", max_tokens, 0, 2**30)
        self.temperature = number("temperature", temperature, "[0, 1e30]")
        self.top_k = 0 if top_k is None else min(integer("top_k", top_k, 1), 2**31 - 1)
        self.top_p = 1.0 if top_p is None else number("top_p", top_p, "(0, 1]")
        self.min_p = 0.0 if min_p is None else number("min_p", min_p, "[0, 1]")
        self.repetition_penalty = number("repetition_penalty", repetition_penalty, "[1e-6, 1e6]")
        self.seed = secrets.randbits(63) if seed is None else integer("seed", seed, 0, 2**64 - 1)
        self.ignore_eos, self.adapter, self.continue_last = ignore_eos, adapter, continue_last
        self.stop = _strings("stop", stop)
        self.inspect = set(INSPECTABLE if inspect == "all" else _strings("inspect", inspect))
        if unknown := sorted(self.inspect - set(INSPECTABLE)):
            raise ValueError(f"inspect takes 'all' or some of {INSPECTABLE}, not {unknown}")
        self.targets = [] if targets is None else list(targets)
        if self.temperature < COLDEST:
            self.temperature = 0.0

    def seed_of(self, stream: int) -> int:
        return (self.seed + stream) % 2**64

    def sampler(self, stream: int) -> tuple[Any, ...]:
        seed = divmod(self.seed_of(stream), 2**32)[::-1]
        cuts = self.top_k, self.top_p, self.min_p
        return self.temperature, *cuts, self.repetition_penalty, seed, 0
