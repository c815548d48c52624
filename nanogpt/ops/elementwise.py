"""Functions of each element."""

from numpy.typing import ArrayLike

from .. import _core
from ..tensor import Tensor, operands

__all__ = ["exp", "log", "maximum", "sqrt"]


def exp(x: Tensor, /) -> Tensor:
    return _core.map("exp", x)


def log(x: Tensor, /) -> Tensor:
    return _core.map("log", x)


def sqrt(x: Tensor, /) -> Tensor:
    return _core.map("sqrt", x)


def maximum(a: Tensor, b: Tensor | ArrayLike, /) -> Tensor:
    return _core.map("maximum", *operands(a, b))
