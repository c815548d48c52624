"""Values on their way from NumPy, and Tensor's side of NumPy's protocols and of DLPack."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _core
from .dtypes import BY_NAME
lazy from .tensor import Tensor

_DLPACK_CPU, _DLPACK_VULKAN = 1, 7
_SAME_NAMES = (
    *("add", "subtract", "multiply", "divide", "floor_divide", "remainder"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
    *("bitwise_and", "bitwise_or", "bitwise_xor"),
)
_OPERATORS = {  # NumPy's functions behind `array + tensor` and its like, and ours
    **{name: name for name in _SAME_NAMES},
    "left_shift": "bitwise_left_shift",
    "right_shift": "bitwise_right_shift",
    "power": "pow",
}


def host_array(data: Any, dtype: str | None) -> NDArray[Any]:
    """`data` in a type that tensors have; a copy only if it must be."""
    array = np.asarray(data)
    kind = array.dtype.kind
    if kind not in "fiubc":
        raise TypeError(f"a tensor cannot hold {array.dtype}")
    if dtype is None and array.dtype.name in BY_NAME and array.dtype != np.int8:
        dtype = array.dtype.name
    elif dtype is None and kind in "iu":
        dtype = "int32" if np.can_cast(array.dtype, np.int32) else "int64"
    elif dtype is None:
        dtype = "float32" if kind == "f" else "complex64"
        if hasattr(data, "dtype") and not isinstance(data, float | complex):
            raise TypeError(f"tensors have no {array.dtype}; pass dtype=ng.{dtype} to convert")
    if kind == "c" and dtype not in ("complex64", "bool"):
        raise TypeError(f"{dtype} would lose the imaginary parts")
    stored = np.dtype("float32" if dtype == "bfloat16" else dtype)
    if stored.kind in "iu" and not np.can_cast(array.dtype, stored) and array.size:
        for extreme in array.min().item(), array.max().item():
            if not np.iinfo(stored).min - 1 < extreme < np.iinfo(stored).max + 1:
                raise ValueError(f"{extreme} does not fit {stored}")
    whole_steps = all(stride % stored.itemsize == 0 for stride in array.strides)
    return np.require(array, stored, ["A"] if whole_steps else ["A", "C"])


def as_array(t: Tensor, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
    shared = t.device == "cpu" and not t._is_bfloat16
    if copy is False and not (shared and np.dtype(dtype or t.dtype) == t.dtype):
        raise ValueError(f"a {t.dtype} tensor on {t.device} needs a copy for this")
    values = t.numpy()
    return values.astype(dtype or values.dtype, copy=bool(copy) and shared)


def array_ufunc(t: Tensor, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    """`array * tensor` is a tensor, with its gradient. Other functions get the values."""
    if method == "__call__" and not options and not isinstance(inputs[0], _core.TensorBase):
        if ufunc.__name__ in _OPERATORS:
            return _core.map(_OPERATORS[ufunc.__name__], *inputs)
        if ufunc is np.matmul:
            return t.__rmatmul__(inputs[0])
    others = *options.get("out", ()), options.get("where")
    if any(isinstance(x, _core.TensorBase) for x in others):
        return NotImplemented
    return getattr(ufunc, method)(*map(_for_numpy, inputs), **options)


def array_function(t: Tensor, function: Any, types: Any, args: Any, options: Any) -> Any:
    if function in (np.shape, np.ndim, np.size):  # which need no values
        return function(np.broadcast_to(0, t.shape), *args[1:], **options)
    return function(*_for_numpy(args), **{k: _for_numpy(x) for k, x in options.items()})


def dlpack_device(t: Tensor) -> tuple[int, int]:
    if t.device == "cpu":
        return _DLPACK_CPU, 0
    return _DLPACK_VULKAN, int(t.device.partition(":")[2])


def dlpack(t: Tensor, **options: Any) -> Any:
    to_cpu = options.get("dl_device") == (_DLPACK_CPU, 0) and options.get("copy") is not False
    if t._is_bfloat16 or not (t.device == "cpu" or to_cpu):
        raise BufferError(f"a {t.dtype} tensor on {t.device} is not shared; use .numpy()")
    return t.numpy().__dlpack__(**options)


def _for_numpy(x: Any) -> Any:
    """A copy is read-only, since writing to it would not reach the tensor."""
    if isinstance(x, list | tuple):
        return [*map(_for_numpy, x)] if isinstance(x, list) else tuple(map(_for_numpy, x))
    if not isinstance(x, _core.TensorBase):
        return x
    array = np.asarray(x)
    if x.device != "cpu" or x._dtype_name == "bfloat16":
        array.flags.writeable = False
    return array
