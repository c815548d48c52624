"""The state behind csrc/models/optimizer.h, which `ng.optim` and `Trainer` share."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from . import _core, ops
from .autograd import no_grad
from .tensor import Tensor, asarray

STATE = np.dtype(  # ng_optimizer_state
    [(name, "i4") for name in ("step", "good_steps", "skip")]
    + [(name, "f4") for name in ("loss_scale", "grad_norm", "grad_factor")]
    + [("correction", "f4", 2)]
)
FIRST_LOSS_SCALE = 2.0**14

Gradients = Iterable[tuple[Tensor, Tensor]]  # each after its parameter


class Settings(NamedTuple):
    """ng_optimizer_settings. SGD's momentum is beta1."""

    learning_rate: float
    beta1: float
    beta2: float
    epsilon: float
    weight_decay: float
    clip_norm: float


class Rule(NamedTuple):
    """How one parameter moves. The method is "adamw", "muon", "sgd", "momentum" or "nesterov"."""

    method: str
    decays: bool


def zeros_like(t: Tensor) -> Tensor:
    """In float32, with the layout that the kernels will see t in."""
    zeros = _stored(t).copy()
    zeros[...] = 0
    return zeros


def _stored(t: Tensor) -> Tensor:
    """A view of t if the kernels can change that in place, and else a copy."""
    if t._is_packed and t._dtype_name == "float32":
        return t.detach()
    copy = ops.zeros(t.shape, device=t.device)
    copy[...] = t.detach()
    return copy


class Updater:
    """Clips gradients and applies each parameter's rule. A step that is not finite is skipped.

    Attributes:
        moments: For each parameter, AdamW's two, one momentum, or none.
    """

    def __init__(
        self, parameters: Mapping[str, Tensor], rules: Mapping[str, Rule], compute: str = "float32"
    ) -> None:
        self.parameters, self._rules, self._compute = dict(parameters), rules, compute
        self._names = {w: name for name, w in parameters.items()}
        self.moments = {
            name: [zeros_like(w) for _ in range({"adamw": 2, "sgd": 0}.get(rules[name].method, 1))]
            for name, w in parameters.items()
        }
        state = np.zeros(1, STATE)
        state["loss_scale"] = FIRST_LOSS_SCALE if compute == "float16" else 1
        self.device = next(iter(parameters.values())).device
        self._state = asarray(state.view(np.int32), device=self.device).copy()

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

    def field(self, name: str) -> Tensor:
        """A view of one number of the state."""
        return _core.reinterpret(self._state[(STATE.names or ()).index(name)], STATE[name].name)

    def update(self, gradients: Gradients, settings: Tensor) -> None:
        """`settings` holds the bits of a Settings as int32."""
        with no_grad():
            work = [(self._names[w], _stored(w), g) for w, g in gradients]
            _core.optimizer_step(
                tuple(self._for_kernels(*item) for item in work),
                settings,
                self._state,
                self._compute,
            )
            for name, w, g in work:
                if self._rules[name].method not in ("adamw", "muon"):
                    self._descend(name, w, g, _core.reinterpret(settings, "float32"))
                _core.assign(self.parameters[name], w)

    def _for_kernels(
        self, name: str, w: Tensor, g: Tensor
    ) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None, bool]:
        (method, decays), moments = self._rules[name], self.moments[name]
        if method == "adamw":
            return w, g, moments[0], moments[1], decays
        if method == "muon":  # a convolution's filters are the rows of its matrix
            w, g, m = (t.reshape(len(t), t.size // max(len(t), 1)) for t in (w, g, *moments))
            return w, g, m, None, decays
        return w, g, None, None, decays

    def _descend(self, name: str, w: Tensor, g: Tensor, settings: Tensor) -> None:
        """SGD. Its weight decay passes through the momentum, as in PyTorch."""
        (method, decays), skip = self._rules[name], self.field("skip")
        rate, momentum, _, _, decay, _ = settings
        direction = g.astype("float32") * self.field("grad_factor")
        if decays:
            direction = _core.map("fma", w, decay, direction)
        for m in self.moments[name]:
            m[...] = ops.where(skip, m, _core.map("fma", m, momentum, direction))
            direction = _core.map("fma", m, momentum, direction) if method == "nesterov" else m
        w[...] = ops.where(skip, w, _core.map("fma", direction, -rate, w))
