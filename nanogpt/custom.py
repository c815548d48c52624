"""Functions with gradients of the user's own."""

import functools
from collections.abc import Callable
from typing import Any

from . import _core
from .tensor import Tensor, asarray

Backward = Callable[[Tensor], Any]


def custom_gradient[**P](function: Callable[P, tuple[Tensor, Backward]]) -> Callable[P, Tensor]:
    """Replaces a function's gradient. It returns its result, and a function for the way back.

    That takes the result's gradient, and returns one for each positional argument: as a tuple, with
    None for any that has none, or alone if there is one argument.
    """

    @functools.wraps(function)
    def with_gradient(*args: P.args, **kwargs: P.kwargs) -> Tensor:
        detached: Any = [x.detach() if isinstance(x, Tensor) else x for x in args]
        returned = function(*detached, **kwargs)
        match returned:
            case tuple((Tensor() as result, backward)) if callable(backward):
                pass
            case _:
                raise TypeError("a function with a custom gradient returns a Tensor and a function")
        if result.requires_grad:
            raise ValueError("a tensor that requires_grad must be one of the positional arguments")
        gradient_for = _once(backward, args)
        tensors = [(i, x) for i, x in enumerate(args) if isinstance(x, Tensor)]
        # The others come last, when there is a graph to note that they must not change.
        for i, x in sorted(tensors, key=lambda pair: not pair[1].requires_grad):
            result = _core.attach_gradient(result, x, functools.partial(gradient_for, i))
        return result

    return with_gradient


def _once(backward: Backward, args: tuple[Any, ...]) -> Callable[[int, Tensor], Tensor | None]:
    """Gives each argument's gradient from one call of `backward`."""
    places = [(x.shape, x.device) if isinstance(x, Tensor) else ((), None) for x in args]
    found: list[Any] = []

    def gradient_for(index: int, dy: Tensor) -> Tensor | None:
        if not found:
            returned = backward(dy.detach())
            found.extend(returned if isinstance(returned, tuple | list) else [returned])
        if len(found) != len(places):
            raise ValueError(f"the custom gradient gave {len(found)} for {len(places)} arguments")
        if found[index] is None:
            return None
        shape, device = places[index]
        gradient = asarray(found[index], device=device)
        if gradient.shape != shape:
            raise ValueError(f"argument {index} has shape {shape}, its gradient {gradient.shape}")
        return gradient

    return gradient_for
