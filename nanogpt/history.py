"""The log of a training run."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class LogEntry:
    """The state after a step.

    Attributes:
        loss: Of that step's batch, in nats per token.
        gradient_norm: Before clipping.
        seconds: Since the run began.
        validation_loss: None where it was not measured. In the last entry it covers all the
            validation data, and before that a fixed sample.
    """

    step: int
    loss: float
    learning_rate: float
    gradient_norm: float
    seconds: float
    tokens_per_second: float
    validation_loss: float | None = None


@dataclass
class History:
    entries: list[LogEntry] = field(default_factory=list, repr=False)
    interrupted: bool = False

    @property
    def loss(self) -> float | None:
        """The last training loss."""
        return self.entries[-1].loss if self.entries else None

    @property
    def validation_loss(self) -> float | None:
        """The last validation loss."""
        measured = (entry.validation_loss for entry in reversed(self.entries))
        return next((loss for loss in measured if loss is not None), None)

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> LogEntry:
        return self.entries[index]
