"""The tensors behind csrc/models/optimizer.h."""

from collections.abc import Iterable, Sequence

import numpy as np

from .. import _core, ops
from ..tensor import Tensor, asarray

# ng_optimizer_settings and ng_optimizer_state.
SETTINGS = np.dtype(
    [("rate", "f4"), ("betas", "f4", 2), ("epsilon", "f4"), ("decay", "f4"), ("clip_norm", "f4")]
)
STATE = np.dtype(
    [(name, "i4") for name in ("step", "good_steps", "skip")]
    + [(name, "f4") for name in ("loss_scale", "grad_norm", "grad_factor")]
    + [("correction", "f4", 2)]
)
LOSS_SCALE_WORD = 3
FIRST_LOSS_SCALE = 2.0**14


def _zeros_like(t: Tensor) -> Tensor:
    zeros = t.detach().copy()
    zeros[...] = 0
    return zeros


class AdamW:
    """Weight decay acts on matrices only. With `scaled`, the loss is scaled dynamically."""

    def __init__(self, parameters: Sequence[Tensor], scaled: bool) -> None:
        self.parameters, self._scaled = parameters, scaled
        self._moments = {id(w): (_zeros_like(w), _zeros_like(w)) for w in parameters}
        state = np.zeros(1, STATE)
        state["loss_scale"] = FIRST_LOSS_SCALE if scaled else 1
        self._state = asarray(state.view(np.int32), device=parameters[0].device).copy()

    def state(self) -> np.void:
        """Waits for the device."""
        record: np.void = self._state.numpy().copy().view(STATE)[0]
        return record

    def loss_scale(self) -> Tensor:
        """The gradient to start the backward pass with."""
        if not self._scaled:
            return ops.ones((), device=self._state.device)
        return _core.reinterpret(self._state[LOSS_SCALE_WORD], "float32")

    def update(self, gradients: Iterable[tuple[Tensor, Tensor]], settings: Tensor) -> None:
        tensors = tuple((w, g, *self._moments[id(w)], w.ndim > 1) for w, g in gradients)
        _core.adamw_step(tensors, settings, self._state, self._scaled)
