"""What decides a training step."""

from dataclasses import dataclass

from ..arguments import integer, number

OPTIMIZERS = ("adamw", "muon", "sgd")


@dataclass(frozen=True)
class StepOptions:
    """The arguments of `Trainer`, which describes them, checked."""

    optimizer: str = "adamw"
    seed: int = 0
    betas: tuple[float, float] = (0.9, 0.99)
    epsilon: float = 1e-8
    weight_decay: float = 0.1
    clip_norm: float | None = 1.0
    orthogonal_gradients: bool = False
    dropout: float = 0.0
    layer_drop: float = 0.0
    label_smoothing: float = 0.0
    accumulation: int = 1
    gradient_checkpointing: bool = False

    def __post_init__(self) -> None:
        if self.optimizer not in OPTIMIZERS:
            raise ValueError(f"optimizer must be 'adamw', 'muon' or 'sgd', not {self.optimizer!r}")
        if len(self.betas) != 2:
            raise ValueError(f"betas must be two numbers, not {self.betas!r}")
        checked = {
            "seed": integer("seed", self.seed),
            "betas": tuple(number("betas", beta, "[0, 1)") for beta in self.betas),
            "epsilon": number("epsilon", self.epsilon, "[1e-30, inf)"),
            "weight_decay": number("weight_decay", self.weight_decay),
            "dropout": number("dropout", self.dropout, "[0, 1)"),
            "layer_drop": number("layer_drop", self.layer_drop, "[0, 1]"),
            "label_smoothing": number("label_smoothing", self.label_smoothing, "[0, 1]"),
            "accumulation": integer("accumulation", self.accumulation, 1, 2**16),
        }
        if self.clip_norm is not None:
            checked["clip_norm"] = number("clip_norm", self.clip_norm, "(0, inf)")
        for name, value in checked.items():
            object.__setattr__(self, name, value)
