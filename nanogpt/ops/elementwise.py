"""Functions of each element. csrc/ops/functions.c has their formulas and gradients.

Arguments broadcast. At least one is a Tensor, and the others may be arrays, lists or numbers.
"""

import math
from typing import Protocol

from .. import _core
from ..dtypes import INEXACT
from ..tensor import Operand, Tensor, require_tensor

__all__ = [
    "abs",
    "acos",
    "acosh",
    "add",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "ceil",
    "clip",
    "complex",
    "conj",
    "copysign",
    "cos",
    "cosh",
    "divide",
    "equal",
    "exp",
    "expm1",
    "floor",
    "floor_divide",
    "greater",
    "greater_equal",
    "hypot",
    "imag",
    "isfinite",
    "isinf",
    "isnan",
    "less",
    "less_equal",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "multiply",
    "negative",
    "nextafter",
    "not_equal",
    "positive",
    "pow",
    "real",
    "reciprocal",
    "remainder",
    "round",
    "rsqrt",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "subtract",
    "tan",
    "tanh",
    "trunc",
    "where",
]


class Unary(Protocol):
    def __call__(self, x: Tensor, /) -> Tensor: ...


class Binary(Protocol):
    def __call__(self, x1: Operand, x2: Operand, /) -> Tensor: ...


def unary(name: str, doc: str | None = None) -> Unary:
    def function(x: Tensor, /) -> Tensor:
        return _core.map(name, x)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc or f"{name}(x) for each element."
    return function


def binary(name: str, doc: str | None = None) -> Binary:
    def function(x1: Operand, x2: Operand, /) -> Tensor:
        return _core.map(name, x1, x2)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc or f"{name}(x1, x2) for each pair of elements."
    return function


abs = unary("abs")
acos = unary("acos")
acosh = unary("acosh")
asin = unary("asin")
asinh = unary("asinh")
atan = unary("atan")
atanh = unary("atanh")
ceil = unary("ceil")
conj = unary("conj")
cos = unary("cos")
cosh = unary("cosh")
exp = unary("exp")
expm1 = unary("expm1", "exp(x) - 1, accurate near 0.")
floor = unary("floor")
imag = unary("imag")
isfinite = unary("isfinite")
isinf = unary("isinf")
isnan = unary("isnan")
log = unary("log")
log1p = unary("log1p", "log(1 + x), accurate near 0.")
log2 = unary("log2")
log10 = unary("log10")
logical_not = unary("logical_not")
negative = unary("negative")
positive = unary("positive")
real = unary("real")
reciprocal = unary("reciprocal")
round = unary("round", "To the nearest whole number, and to the even one on a tie.")
rsqrt = unary("rsqrt", "1 / sqrt(x).")
sign = unary("sign")
signbit = unary("signbit")
sin = unary("sin")
sinh = unary("sinh")
square = unary("square")
sqrt = unary("sqrt")
tan = unary("tan")
tanh = unary("tanh")
trunc = unary("trunc")

add = binary("add")
atan2 = binary("atan2")
bitwise_and = binary("bitwise_and")
bitwise_left_shift = binary("bitwise_left_shift")
bitwise_or = binary("bitwise_or")
bitwise_right_shift = binary("bitwise_right_shift")
bitwise_xor = binary("bitwise_xor")
complex = binary("complex", "x1 + 1j * x2.")
copysign = binary("copysign")
divide = binary("divide")
equal = binary("equal")
floor_divide = binary("floor_divide")
greater = binary("greater")
greater_equal = binary("greater_equal")
hypot = binary("hypot")
less = binary("less")
less_equal = binary("less_equal")
logaddexp = binary("logaddexp")
logical_and = binary("logical_and")
logical_or = binary("logical_or")
logical_xor = binary("logical_xor")
maximum = binary("maximum")
minimum = binary("minimum")
multiply = binary("multiply")
nextafter = binary("nextafter")
not_equal = binary("not_equal")
pow = binary("pow")
remainder = binary("remainder", "With the divisor's sign.")
subtract = binary("subtract")


def bitwise_invert(x: Tensor, /) -> Tensor:
    return ~require_tensor(x)


def where(condition: Operand, x1: Operand, x2: Operand, /) -> Tensor:
    """x1 where the condition holds, and x2 elsewhere."""
    return _core.map("where", condition, x1, x2)


def clip(x: Tensor, /, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """x kept within the limits. At a limit, the gradient is still x's."""
    if min is None and max is None:
        return require_tensor(x).copy()
    if require_tensor(x)._dtype_name in INEXACT:
        return _core.map(
            "clip", x, -math.inf if min is None else min, math.inf if max is None else max
        )
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)
