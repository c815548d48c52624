"""The log of a training run."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .display import plot_history


def perplexity_of(loss: float) -> float:
    return math.exp(min(loss, 700))  # beyond which exp overflows


class Statistics(NamedTuple):
    """Of one tensor. `near_zero` is the share of its entries that are below 1e-8 in size."""

    mean: float
    std: float
    min: float
    max: float
    norm: float
    near_zero: float
    finite: bool


@dataclass(frozen=True)
class LogEntry:
    """The state after a step. What may be None is measured about ten times in a run.

    Attributes:
        loss: Of that step's batch, in nats per token.
        gradient_norm: Before clipping.
        seconds: Spent on the run so far.
        memory: Bytes of the model, the optimiser and the recorded step.
        weight_norm: Of all trained tensors together.
        validation_loss: In the last entry over all the validation data, and before that over a
            fixed sample.
        accuracy, validation_accuracy: The share of targets that were the likeliest token. They
            need the metric "accuracy".
        weights, gradients: By tensor. They need the metric "statistics".
    """

    step: int
    loss: float
    learning_rate: float
    gradient_norm: float
    seconds: float
    tokens_per_second: float
    memory: int
    weight_norm: float | None = None
    validation_loss: float | None = None
    accuracy: float | None = None
    validation_accuracy: float | None = None
    weights: dict[str, Statistics] | None = field(default=None, repr=False)
    gradients: dict[str, Statistics] | None = field(default=None, repr=False)

    @property
    def perplexity(self) -> float:
        return perplexity_of(self.loss)


@dataclass
class History:
    """A sequence of LogEntry.

    Attributes:
        steps: How many the run had made when it ended.
        interrupted: Whether the run ended before its plan did.
        kept_step: The step whose weights the model went back to, if an earlier one was best.
    """

    entries: list[LogEntry] = field(default_factory=list, repr=False)
    steps: int = 0
    interrupted: bool = False
    kept_step: int | None = None

    @property
    def loss(self) -> float | None:
        """The last training loss."""
        return self.entries[-1].loss if self.entries else None

    @property
    def validation_loss(self) -> float | None:
        """The last validation loss; after a whole run, that of the model as it is."""
        measured = (entry.validation_loss for entry in reversed(self.entries))
        return next((loss for loss in measured if loss is not None), None)

    def plot(self, axes: Any = None) -> Any:
        """Draws the losses with Matplotlib, and returns the axes."""
        return plot_history(self, axes)

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> LogEntry:
        return self.entries[index]
