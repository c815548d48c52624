"""Optimisers for tensors of your own. They are those that `Trainer` uses."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from .arguments import number
from .errors import Error
from .tensor import Tensor, asarray, require_tensor
from .updater import Rule, Settings, Updater

__all__ = ["SGD", "AdamW", "Muon", "Optimizer"]

Parameters = Iterable[Tensor] | Mapping[str, Tensor]


def _named(parameters: Parameters) -> dict[str, Tensor]:
    if isinstance(parameters, Tensor):
        raise TypeError("parameters must be a list or a dict of tensors, not one tensor")
    pairs = parameters.items() if isinstance(parameters, Mapping) else enumerate(parameters)
    named: dict[str, Tensor] = {}
    seen = set()
    for name, w in pairs:
        if not (require_tensor(w).requires_grad and w._is_leaf):
            raise ValueError(f"parameter {name} must be a tensor made with requires_grad=True")
        if w._dtype_name != "float32":  # 16 bits would round small steps away
            raise TypeError(f"parameter {name} must be float32, not {w.dtype}; cast it where used")
        if w not in seen:  # tied weights move once
            seen.add(w)
            named[str(name)] = w
    if len(devices := sorted({w.device for w in seen})) != 1:
        raise ValueError(f"there must be parameters, all on one device; they are on {devices}")
    return named


def _chosen(argument: str, tensors: Iterable[Tensor]) -> set[Tensor]:
    """Names, or the rows of one tensor, would match no parameter."""
    chosen = [tensors] if isinstance(tensors, Tensor) else list(tensors)
    for x in chosen:
        if not isinstance(x, Tensor):
            raise TypeError(f"{argument} must hold the parameters themselves, not {x!r}")
    return set(chosen)


class Optimizer:
    """What SGD, AdamW and Muon share. Make one outside ng.compile, and step it inside or outside.

    A step whose gradients are not all finite changes nothing.
    """

    def __init__(
        self,
        parameters: Parameters,
        method_of: Callable[[Tensor], str],
        no_decay: Iterable[Tensor],
        learning_rate: float,
        betas: tuple[float, float],
        epsilon: float,
        weight_decay: float,
        clip_norm: float | None,
    ) -> None:
        if _core.is_recording():
            raise Error("make the optimiser outside ng.compile, and call its step() inside")
        beta1, beta2 = (number("momentum or betas", beta, "[0, 1)") for beta in betas)
        settings = Settings(
            number("learning_rate", learning_rate),
            beta1,
            beta2,
            number("epsilon", epsilon, "[1e-30, inf)"),
            number("weight_decay", weight_decay),
            0 if clip_norm is None else number("clip_norm", clip_norm, "(0, inf)"),
        )
        named, spared = _named(parameters), _chosen("no_decay", no_decay)
        rules = {
            n: Rule(method_of(w), weight_decay > 0 and w not in spared) for n, w in named.items()
        }
        self._updater = Updater(named, rules)
        self._settings = asarray(settings, device=self._updater.device, copy=True)
        self._rate = settings.learning_rate

    @property
    def learning_rate(self) -> float:
        """Setting it between steps also reaches those that have been compiled."""
        return self._rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        if _core.is_recording():
            raise Error("set learning_rate outside the compiled function, between its calls")
        self._settings[0] = self._rate = number("learning_rate", rate)

    @property
    def grad_norm(self) -> Tensor:
        """The length of the last step's gradients, all taken together, before clipping."""
        return self._updater.field("grad_norm").copy()

    def zero_grad(self) -> None:
        for w in self._updater.parameters.values():
            w.grad = None

    def step(self) -> None:
        """Moves each parameter that has a `grad`."""
        pairs = [(w, g) for w in self._updater.parameters.values() if (g := w.grad) is not None]
        if not pairs:
            raise Error("no parameter has a gradient; call backward() first")
        self._updater.update(pairs, _core.reinterpret(self._settings, "int32"))

    def state_dict(self) -> dict[str, NDArray[Any]]:
        """Copies of all that steps change besides the parameters, fit for `np.savez`."""
        return {name: t.numpy().copy() for name, t in self._tensors().items()}

    def load_state_dict(self, state: Mapping[str, NDArray[Any]]) -> None:
        tensors = self._tensors()
        for name in sorted({*tensors, *state}):
            shapes = [np.shape(side[name]) if name in side else None for side in (state, tensors)]
            if shapes[0] != shapes[1]:
                raise ValueError(f"the state's {name!r} has shape {shapes[0]}, not {shapes[1]}")
        for name, t in tensors.items():
            t[...] = state[name]

    def _tensors(self) -> dict[str, Tensor]:
        moments = self._updater.moments.items()
        named = {f"{name}/{i}": t for name, own in moments for i, t in enumerate(own)}
        return {"state": self._updater._state, **named}


class SGD(Optimizer):
    """Gradient descent, with momentum and weight decay as PyTorch has them."""

    def __init__(
        self,
        parameters: Parameters,
        learning_rate: float = 0.01,
        *,
        momentum: float = 0.0,
        nesterov: bool = False,
        weight_decay: float = 0.0,
        no_decay: Iterable[Tensor] = (),
        clip_norm: float | None = None,
    ) -> None:
        method = "sgd" if not momentum else "nesterov" if nesterov else "momentum"
        options = learning_rate, (momentum, 0), 1, weight_decay, clip_norm
        super().__init__(parameters, lambda _: method, no_decay, *options)


class AdamW(Optimizer):
    """Adam with decoupled weight decay."""

    def __init__(
        self,
        parameters: Parameters,
        learning_rate: float = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        epsilon: float = 1e-8,
        weight_decay: float = 0.01,
        no_decay: Iterable[Tensor] = (),
        clip_norm: float | None = None,
    ) -> None:
        options = learning_rate, betas, epsilon, weight_decay, clip_norm
        super().__init__(parameters, lambda _: "adamw", no_decay, *options)


class Muon(Optimizer):
    """Moves matrices and filters along their orthogonalised momentum, by about as much as AdamW.

    Vectors are left to AdamW, as is all in `adamw`: name embeddings and the output layer there.
    """

    def __init__(
        self,
        parameters: Parameters,
        learning_rate: float = 3e-3,
        *,
        adamw: Iterable[Tensor] = (),
        betas: tuple[float, float] = (0.9, 0.99),
        epsilon: float = 1e-8,
        weight_decay: float = 0.01,
        no_decay: Iterable[Tensor] = (),
        clip_norm: float | None = None,
    ) -> None:
        others = _chosen("adamw", adamw)

        def method_of(w: Tensor) -> str:
            return "muon" if w.ndim > 1 and w.size and w not in others else "adamw"

        options = learning_rate, betas, epsilon, weight_decay, clip_norm
        super().__init__(parameters, method_of, no_decay, *options)
