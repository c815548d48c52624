"""Conversions, facts about element types and devices, and the standard's constants."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import _core
from ..device import devices, open_device
from ..dtypes import BY_NAME, DType, dtype_name
from ..tensor import Tensor, asarray, require_tensor

Kind = DTypeLike | tuple[DTypeLike, ...]

__all__ = [
    "astype",
    "can_cast",
    "e",
    "finfo",
    "iinfo",
    "inf",
    "isdtype",
    "nan",
    "newaxis",
    "pi",
    "result_type",
]

__array_api_version__ = "2024.12"
e, inf, nan, pi = math.e, math.inf, math.nan, math.pi
newaxis = None

FLOATS = frozenset(("float32", "float16", "bfloat16"))
_INTEGERS = frozenset(("int32", "int64", "uint8"))
_KINDS = {
    "bool": {"bool"},
    "signed integer": {"int32", "int64"},
    "unsigned integer": {"uint8"},
    "integral": _INTEGERS,
    "real floating": FLOATS,
    "complex floating": {"complex64"},
    "numeric": {*_INTEGERS, *FLOATS, "complex64"},
}
_OF_NUMBERS = {bool: "bool", int: "int64", float: "float32", complex: "complex64"}
_FORMATS = {"float32": (8, 23), "float16": (5, 10), "bfloat16": (8, 7)}  # exponent, fraction bits


@dataclass(frozen=True)
class FloatInfo:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


@dataclass(frozen=True)
class IntegerInfo:
    bits: int
    max: int
    min: int
    dtype: DType


def astype(
    x: Tensor, dtype: DTypeLike, /, *, copy: bool = True, device: str | None = None
) -> Tensor:
    """x in that type. With copy=False it is x itself if nothing changes."""
    return asarray(require_tensor(x), dtype=dtype, device=device, copy=copy or None)


def result_type(*arrays_and_dtypes: Tensor | DTypeLike | complex) -> DType:
    """The type that arithmetic on these tensors, types and numbers works in."""
    if not arrays_and_dtypes:
        raise ValueError("result_type needs at least one tensor or dtype")
    return BY_NAME[result_name(*arrays_and_dtypes)]


def can_cast(from_: DTypeLike | Tensor, to: DTypeLike, /) -> bool:
    """Whether the first type promotes to the second."""
    return _core.promote(_name(from_), dtype_name(to)) == dtype_name(to)


def isdtype(dtype: DTypeLike, kind: Kind) -> bool:
    """Whether the type is `kind`: a dtype, a name such as "integral", or any of a tuple."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if isinstance(kind, str) and kind not in BY_NAME:
        if kind not in _KINDS:
            raise ValueError(f"kind must be a dtype or one of {', '.join(_KINDS)}, not {kind!r}")
        return dtype_name(dtype) in _KINDS[kind]
    return dtype_name(dtype) == dtype_name(kind)


def finfo(type: DTypeLike | Tensor, /) -> FloatInfo:
    """The limits of a float type, or of the parts of a complex one."""
    name = "float32" if _name(type) == "complex64" else _name(type)
    if name not in _FORMATS:
        raise ValueError(f"finfo needs a float or complex type, not {name}")
    exponent, fraction = _FORMATS[name]
    eps, top = 2.0**-fraction, 2 ** (exponent - 1) - 1
    most = (2 - eps) * 2.0**top
    return FloatInfo(1 + exponent + fraction, eps, most, -most, 2.0 ** (1 - top), BY_NAME[name])


def iinfo(type: DTypeLike | Tensor, /) -> IntegerInfo:
    """The limits of an integer type."""
    name = _name(type)
    if name not in _INTEGERS:
        raise ValueError(f"iinfo needs an integer type, not {name}")
    limits = np.iinfo(name)
    return IntegerInfo(limits.bits, limits.max, limits.min, BY_NAME[name])


class __array_namespace_info__:
    """What the library offers, for code that is written against the array API standard."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 8}

    def default_device(self) -> str:
        return open_device(None).id

    def devices(self) -> list[str]:
        return [device.id for device in devices()]

    def default_dtypes(self, *, device: str | None = None) -> dict[str, DType]:
        kinds = "real floating", "complex floating", "integral", "indexing"
        return dict(zip(kinds, map(result_type, (0.0, 0j, 0, 0)), strict=True))

    def dtypes(self, *, device: str | None = None, kind: Kind | None = None) -> dict[str, DType]:
        """Only the types that the standard names, so not the 16-bit floats."""
        names = "bool", "int32", "int64", "uint8", "float32", "complex64"
        return {name: BY_NAME[name] for name in names if kind is None or isdtype(name, kind)}


def require_floats(x: Tensor) -> Tensor:
    if require_tensor(x)._dtype_name not in FLOATS:
        raise TypeError(f"x must be floating-point, not {x.dtype}; convert with astype()")
    return x


def result_name(*values: Any) -> str:
    """The name of the `result_type`. NumPy's scalars count as Python's."""
    items = [x.item() if isinstance(x, np.generic) else x for x in values]
    of_numbers = (_OF_NUMBERS[type(x)] for x in items if type(x) in _OF_NUMBERS)
    of_tensors = (_name(x) for x in items if type(x) not in _OF_NUMBERS)
    return _core.promote_with_number(
        functools.reduce(_core.promote, of_tensors, "bool"),
        functools.reduce(_core.promote, of_numbers, "bool"),
    )


def _name(x: Any) -> str:
    if isinstance(x, Tensor):
        return x._dtype_name
    if x is None or isinstance(x, list | tuple | np.ndarray):
        raise TypeError(f"expected a Tensor, a dtype or a number, not {type(x).__name__}")
    return dtype_name(x)
