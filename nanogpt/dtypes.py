"""Element types. They are NumPy's, but for bfloat16, which NumPy lacks."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

float32 = np.dtype(np.float32)
float16 = np.dtype(np.float16)
bfloat16 = "bfloat16"
int32 = np.dtype(np.int32)
int64 = np.dtype(np.int64)
uint8 = np.dtype(np.uint8)
bool = np.dtype(np.bool_)
complex64 = np.dtype(np.complex64)

DType = np.dtype[Any] | str
BY_NAME: dict[str, DType] = {
    "float32": float32,
    "float16": float16,
    "bfloat16": bfloat16,
    "int32": int32,
    "int64": int64,
    "uint8": uint8,
    "bool": bool,
    "complex64": complex64,
    "int8": np.dtype(np.int8),
}
INEXACT = frozenset(("float32", "float16", "bfloat16", "complex64"))
_NAMES: dict[object, str] = {key: name for name, dtype in BY_NAME.items() for key in (name, dtype)}
_NAMES |= {float: "float32", complex: "complex64"}


def dtype_name(dtype: DTypeLike) -> str:
    name = _NAMES.get(dtype) or np.dtype(dtype).name
    if name not in BY_NAME:
        raise TypeError(f"dtype must be one of {', '.join(list(BY_NAME)[:-1])}, not {name}")
    return name
