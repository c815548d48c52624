"""Gradients."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from . import _core

if TYPE_CHECKING:
    from .tensor import Tensor


@contextmanager
def grad_mode(enabled: bool) -> Iterator[None]:
    before = _core.set_grad_enabled(enabled)
    try:
        yield
    finally:
        _core.set_grad_enabled(before)


@contextmanager
def no_grad() -> Iterator[None]:
    """Inside, ops keep nothing for backward(), and tensors that require_grad may be changed."""
    with grad_mode(False):
        yield


def grad_enabled() -> bool:
    enabled = _core.set_grad_enabled(False)
    _core.set_grad_enabled(enabled)
    return enabled


def gradients(root: Tensor, seed: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Each leaf behind `root` with its gradient, which may share memory with others."""
    found = _core.gradients(root, seed)
    return list(zip(found[::2], found[1::2], strict=True))


def backward(root: Tensor, gradient: Tensor) -> None:
    scale = root._loss_scale
    with no_grad():
        for leaf, scaled in gradients(root, gradient * scale):
            so_far = leaf.grad
            leaf.grad = _core.map("fma", scaled, 1 / scale, 0 if so_far is None else so_far)
