"""The tensors behind csrc/models/optimizer.h."""

from collections.abc import Iterable, Mapping

import numpy as np

from .. import _core, ops
from ..autograd import no_grad
from ..model.weights import is_layer
from ..tensor import Tensor, asarray
from .options import StepOptions

SETTINGS_WORDS = 6  # ng_optimizer_settings
STATE = np.dtype(  # ng_optimizer_state
    [(name, "i4") for name in ("step", "good_steps", "skip")]
    + [(name, "f4") for name in ("loss_scale", "grad_norm", "grad_factor")]
    + [("correction", "f4", 2)]
)
LOSS_SCALE_WORD = 3
FIRST_LOSS_SCALE = 2.0**14

Gradients = Iterable[tuple[Tensor, Tensor]]  # each after its parameter


def zeros_like(t: Tensor) -> Tensor:
    """With the same layout."""
    zeros = t.detach().copy()
    zeros[...] = 0
    return zeros


def _orthogonal(w: Tensor, g: Tensor) -> Tensor:
    """The gradient without its part along the weight, at its former length."""
    across = g - w * (ops.sum(w * g) / (ops.sum(w * w) + 1e-30))
    return across * ops.sqrt(ops.sum(g * g) / (ops.sum(across * across) + 1e-30))


class Optimizer:
    """Only matrices decay. Muon takes the blocks' own matrices, and AdamW the rest.

    Attributes:
        moments: AdamW's two for each parameter, or Muon's one.
    """

    def __init__(
        self, parameters: Mapping[str, Tensor], options: StepOptions, compute: str
    ) -> None:
        self.parameters, self._options, self._compute = dict(parameters), options, compute
        self._names = {id(w): name for name, w in parameters.items()}
        self.moments = {
            name: [zeros_like(w) for _ in range(1 if self._uses_muon(name) else 2)]
            for name, w in parameters.items()
        }
        state = np.zeros(1, STATE)
        state["loss_scale"] = FIRST_LOSS_SCALE if compute == "float16" else 1
        self.device = next(iter(parameters.values())).device
        self._state = asarray(state.view(np.int32), device=self.device).copy()

    def _uses_muon(self, name: str) -> bool:
        layer = is_layer(name, self.parameters[name].shape) and "_lora" not in name
        return layer and self._options.optimizer == "muon"

    def settings(self, rate: float) -> tuple[float, ...]:
        o = self._options
        return rate, *o.betas, o.epsilon, o.weight_decay, o.clip_norm or 0

    def state(self) -> np.void:
        """Waits for the device."""
        record: np.void = self._state.numpy().copy().view(STATE)[0]
        return record

    def set_state(self, **fields: object) -> None:
        state = np.array([self.state()])
        for name, value in fields.items():
            if name != "loss_scale" or self._compute == "float16":
                state[name] = value
        _core.write(self._state, state.view(np.int32))

    def loss_scale(self) -> Tensor:
        """What the backward pass must multiply its gradients by."""
        return _core.reinterpret(self._state[LOSS_SCALE_WORD], "float32")

    def update(self, gradients: Gradients, settings: Tensor) -> None:
        tensors = []
        with no_grad():
            for w, g in gradients:
                m, *v = self.moments[self._names[id(w)]]
                g = _orthogonal(w, g) if self._options.orthogonal_gradients else g
                tensors.append((w, g, m, v[0] if v else None, w.ndim > 1))
        _core.optimizer_step(tuple(tensors), settings, self._state, self._compute)
