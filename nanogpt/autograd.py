"""Gradients."""

from contextlib import ContextDecorator

from . import _core
lazy from .tensor import Tensor

grad_enabled, grad_mode = _core.grad_enabled, _core.GradMode


class no_grad(_core.GradMode, ContextDecorator):
    """Inside, ops keep nothing for backward(), and tensors that require_grad may be changed."""

    def __init__(self) -> None:
        super().__init__(False)

    def _recreate_cm(self) -> no_grad:
        return no_grad()  # for each call of a decorated function


def gradients(root: Tensor, seed: Tensor, unshared: bool = False) -> list[tuple[Tensor, Tensor]]:
    """Each leaf behind `root` with its gradient, which unless `unshared` may share memory."""
    found = _core.gradients(root, seed, unshared)
    return list(zip(found[::2], found[1::2], strict=True))


def backward(root: Tensor, gradient: Tensor) -> None:
    scale = root._loss_scale
    with no_grad():
        for leaf, scaled in gradients(
            root, gradient if scale == 1 else gradient * scale, scale == 1
        ):
            so_far = leaf.grad
            if so_far is None and scale == 1:
                leaf.grad = scaled
            else:
                leaf.grad = _core.map("fma", scaled, 1 / scale, 0 if so_far is None else so_far)
