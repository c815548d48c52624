"""What decides a run: how long it lasts, and its learning rates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..arguments import integer, number

METRICS = ("accuracy", "statistics")
MOST_STEPS = 2**30


@dataclass(frozen=True)
class Schedule:
    """The learning rate rises from zero to its peak, stays there, and falls.

    Attributes:
        warmup: A number of steps, or below 1 a share of the run.
        decay: The share of the run, at its end, in which the rate falls.
        floor: Where it ends, as a share of the peak.
        shape: Of the fall: "linear" or "cosine".
    """

    warmup: float = 0.05
    decay: float = 0.7
    floor: float = 0.0
    shape: str = "linear"

    def __post_init__(self) -> None:
        for name, interval in ("warmup", "[0, inf)"), ("decay", "[0, 1]"), ("floor", "[0, 1]"):
            object.__setattr__(self, name, number(name, getattr(self, name), interval))
        if self.shape not in ("linear", "cosine"):
            raise ValueError(f"shape must be 'linear' or 'cosine', not {self.shape!r}")

    def __call__(self, step: int, steps: float) -> float:
        """The share of the peak at a step, counted from 0."""
        warmup = self.warmup if self.warmup >= 1 else self.warmup * steps
        left = min(max(steps - step, 0) / (self.decay * steps), 1) if self.decay else 1
        if self.shape == "cosine":
            left = (1 - math.cos(math.pi * left)) / 2
        return min((step + 1) / max(warmup, 1), self.floor + (1 - self.floor) * left)


@dataclass
class Plan:
    """The arguments of `Trainer.fit`, which describes them, and how far their run has come."""

    steps: int | None = None
    epochs: float | None = None
    seconds: float | None = None
    validation: float | None = 0.1  # None if it is separate data
    schedule: Schedule = field(default_factory=Schedule)
    context: int | None = None
    keep_best: bool = False
    metrics: Sequence[str] = ()
    first_step: int = 0  # the trainer's count when it began
    elapsed: float = 0.0
    validations: int = 0  # of the marks along the run at which one is due
    best_loss: float | None = None
    fingerprint: str = ""
    finished: bool = False

    def __post_init__(self) -> None:
        self.steps = None if self.steps is None else integer("steps", self.steps, 1, MOST_STEPS)
        self.context = None if self.context is None else integer("context", self.context, 1)
        self.first_step = integer("first_step", self.first_step, 0, MOST_STEPS)
        self.validations = integer("validations", self.validations, 0, MOST_STEPS)
        self.elapsed = number("elapsed", self.elapsed)
        for name, interval in (
            ("epochs", "(0, inf)"),
            ("seconds", "(0, inf)"),
            ("validation", "[0, 1)"),
            ("best_loss", "[-inf, inf]"),
        ):
            if getattr(self, name) is not None:
                setattr(self, name, number(name, getattr(self, name), interval))
        if not isinstance(self.schedule, Schedule):
            raise TypeError(f"schedule must be a Schedule, not {self.schedule!r}")
        self.metrics = (self.metrics,) if isinstance(self.metrics, str) else tuple(self.metrics)
        if unknown := [name for name in self.metrics if name not in METRICS]:
            raise ValueError(f"metrics takes some of {METRICS}, not {unknown}")
