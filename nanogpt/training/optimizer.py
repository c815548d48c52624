"""The optimiser as a Trainer's options set it up."""

from collections.abc import Mapping

from .. import ops
from ..autograd import no_grad
from ..model.weights import is_layer
from ..tensor import Tensor
from ..updater import Gradients, Rule, Settings, Updater
from .options import StepOptions


def _orthogonal(w: Tensor, g: Tensor) -> Tensor:
    """The gradient without its part along the weight, at its former length."""
    across = g - w * (ops.sum(w * g) / (ops.sum(w * w) + 1e-30))
    return across * ops.sqrt(ops.sum(g * g) / (ops.sum(across * across) + 1e-30))


def _rule(name: str, w: Tensor, optimizer: str) -> Rule:
    if optimizer == "muon" and not (is_layer(name, w.shape) and "_lora" not in name):
        optimizer = "adamw"
    return Rule("momentum" if optimizer == "sgd" else optimizer, w.ndim > 1)


class Optimizer(Updater):
    """Only matrices decay. Muon takes the blocks' own matrices, and AdamW the rest."""

    def __init__(
        self, parameters: Mapping[str, Tensor], options: StepOptions, compute: str
    ) -> None:
        rules = {name: _rule(name, w, options.optimizer) for name, w in parameters.items()}
        super().__init__(parameters, rules, compute)
        self._options = options

    def settings(self, rate: float) -> Settings:
        o = self._options
        return Settings(rate, *o.betas, o.epsilon, o.weight_decay, o.clip_norm or 0)

    def update(self, gradients: Gradients, settings: Tensor) -> None:
        if self._options.orthogonal_gradients:
            with no_grad():
                gradients = [(w, _orthogonal(w, g)) for w, g in gradients]
        super().update(gradients, settings)
