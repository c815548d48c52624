"""The Tensor class, and the way in from NumPy."""

from __future__ import annotations

import itertools
import math
import numbers
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import EllipsisType
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _core, autograd, tracing
from .dtypes import BY_NAME, DType, dtype_name
from .errors import Error

Index = SupportsIndex | slice | EllipsisType | None
_DLPACK_CPU, _DLPACK_VULKAN = 1, 7
_REFLECTED = {  # NumPy's functions for `array + tensor` and its like
    "add": "__radd__",
    "subtract": "__rsub__",
    "multiply": "__rmul__",
    "divide": "__rtruediv__",
    "matmul": "__rmatmul__",
}


def _arithmetic(function: str, reflected: bool = False) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Tensor:
        a, b = operands(self, other)
        return _core.map(function, b, a) if reflected else _core.map(function, a, b)

    return method


def _in_place(function: str) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Tensor:
        result = _core.map(function, self, _operand(other, self))
        if result.requires_grad and not (self.requires_grad and self._is_leaf):
            return result  # a new tensor, as assignment has no gradient
        _core.assign(self, result)
        return self

    return method


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Tensor, Any], Any]:
    def method(self: Tensor, other: Any) -> Any:
        if not isinstance(other, Tensor | np.ndarray | numbers.Real | list | tuple):
            return NotImplemented
        return compare(self.numpy(), _for_numpy(other))

    return method


class Tensor(_core.TensorBase):
    """An array on a device, with gradients. Make one with `ng.asarray`.

    On the CPU it shares its memory with NumPy, through `np.asarray`, `memoryview` or DLPack.
    """

    _grad: Tensor | None = None

    @property
    def dtype(self) -> DType:
        return BY_NAME[self._dtype_name]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * (2 if self._is_bfloat16 else np.dtype(self.dtype).itemsize)

    @property
    def T(self) -> Tensor:
        """A view with the axes reversed."""
        return _core.permute(self, range(self.ndim)[::-1])

    def reshape(self, *shape: Any) -> Tensor:
        """The same elements in another shape; a view where the layout allows."""
        return _core.reshape(self, shape[0] if len(shape) == 1 else shape)

    def astype(self, dtype: DTypeLike) -> Tensor:
        """This tensor if it has that type already, and else a converted copy."""
        name = dtype_name(dtype)
        return self if name == self._dtype_name else _core.copy(self, name)

    def copy(self) -> Tensor:
        return _core.copy(self, self._dtype_name)

    def to(self, device: str | None) -> Tensor:
        """This tensor if it is on that device already, and else a copy there."""
        trace = tracing.current.trace
        if trace is None or not self._has_values or self.requires_grad:
            return _core.to(self, device)
        device = _core.open_device(device)[0]
        if device == self.device:
            return self
        moved = tracing.stand_in(self, device)
        trace.before.append(lambda: _core.assign(moved, _core.to(self, device)))
        return moved

    def numpy(self) -> NDArray[Any]:
        """A view on the CPU, and a copy from a GPU. bfloat16 is copied to float32."""
        if _core.is_recording():
            raise Error("a tensor's values cannot be read inside ng.compile")
        host = _core.to(self.detach(), "cpu")
        return np.asarray(memoryview(host.astype("float32") if host._is_bfloat16 else host))

    def item(self) -> Any:
        """The only element, as a Python number. It waits for the device."""
        if self.size != 1:
            raise ValueError(f"a tensor of shape {self.shape} is not a single number")
        return self.numpy().item()

    def detach(self) -> Tensor:
        """A view that gradients do not pass through."""
        return _core.detach(self)

    @property
    def grad(self) -> Tensor | None:
        """The sum of what backward() has found for this tensor. Set it to None to start afresh."""
        if tracing.current.trace:
            tracing.current.trace.use_grad(self, read=True)
        return self._grad

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        if value is not None and not (isinstance(value, Tensor) and value.shape == self.shape):
            raise ValueError(f"grad must be None or a Tensor of shape {self.shape}")
        if tracing.current.trace:
            tracing.current.trace.use_grad(self, read=False)
        self._grad = value

    def backward(self, gradient: ArrayLike | Tensor | None = None) -> None:
        """Adds to the `grad` of each tensor with requires_grad that this one was computed from.

        Args:
            gradient: This tensor's own gradient. A single number needs none.
        """
        if gradient is not None:
            autograd.backward(self, asarray(gradient, dtype=self.dtype, device=self.device))
        elif self.size == 1:
            autograd.backward(self, _core.full(self.device, self._dtype_name, self.shape, 1))
        else:
            raise ValueError(f"backward() on shape {self.shape} needs a gradient of that shape")

    @property
    def _is_bfloat16(self) -> bool:
        return self._dtype_name == "bfloat16"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        shared = self.device == "cpu" and not self._is_bfloat16
        if copy is False and not (shared and np.dtype(dtype or self.dtype) == self.dtype):
            raise ValueError(f"a {self.dtype} tensor on {self.device} needs a copy for this")
        array = self.numpy()
        return array.astype(dtype or array.dtype, copy=bool(copy) and shared)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """`array * tensor` is a tensor, with its gradient. Other functions get the values."""
        reflected = method == "__call__" and not options and _REFLECTED.get(ufunc.__name__)
        if reflected and not isinstance(inputs[0], Tensor):
            return getattr(self, reflected)(inputs[0])
        if any(isinstance(x, Tensor) for x in (*options.get("out", ()), options.get("where"))):
            return NotImplemented
        return getattr(ufunc, method)(*map(_for_numpy, inputs), **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        if self.device == "cpu":
            return _DLPACK_CPU, 0
        return _DLPACK_VULKAN, int(self.device.partition(":")[2])

    def __dlpack__(self, **options: Any) -> Any:
        to_cpu = options.get("dl_device") == (_DLPACK_CPU, 0) and options.get("copy") is not False
        if self._is_bfloat16 or not (self.device == "cpu" or to_cpu):
            raise BufferError(f"a {self.dtype} tensor on {self.device} is not shared; use .numpy()")
        return self.numpy().__dlpack__(**options)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.numpy().copy(), self._dtype_name, self.device, self.requires_grad)

    def __getitem__(self, key: Index | tuple[Index, ...]) -> Tensor:
        """A view, by integers, slices, `...` and None."""
        view, axis = self, 0
        shape: list[int] = []
        for index in _expand_ellipsis(key if isinstance(key, tuple) else (key,), self.shape):
            if index is None:
                shape.append(1)
                continue
            if isinstance(index, slice):
                chosen = range(self.shape[axis])[index]
                shape.append(len(chosen))
            else:
                chosen = _single(index, axis, self.shape)
            view = _core.slice(view, axis, chosen.start, len(chosen), chosen.step)
            axis += 1
        return _core.reshape(view, shape)

    def __setitem__(self, key: Index | tuple[Index, ...], value: ArrayLike | Tensor) -> None:
        if not isinstance(value, Tensor):
            value = asarray(value, dtype=self.dtype, device=self.device)
        _core.assign(self[key], _beside(value, self))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor of shape () has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __bool__(self) -> bool:
        return bool(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __repr__(self) -> str:
        values = f"shape={self.shape}"
        if self._has_values and not _core.is_recording():
            values = np.array2string(self.numpy(), separator=", ", prefix="Tensor(")
        grad = ", requires_grad=True" if self.requires_grad else ""
        return f"Tensor({values}, dtype={self.dtype}, device={self.device!r}{grad})"

    def __neg__(self) -> Tensor:
        return _core.map("multiply", self, -1)

    def __pow__(self, exponent: float) -> Tensor:
        if exponent == 2:
            return self * self
        if exponent == 0.5:
            return _core.map("sqrt", self)
        raise ValueError(f"the exponent must be 2 or 0.5, not {exponent!r}; use ng.exp and ng.log")

    def __matmul__(self, other: ArrayLike | Tensor) -> Tensor:
        here = _towards(self, other)
        return _core.matmul(here, _beside(other, here))

    def __rmatmul__(self, other: ArrayLike) -> Tensor:
        return _core.matmul(_beside(other, self), self)

    __add__ = _arithmetic("add")
    __sub__ = _arithmetic("subtract")
    __mul__ = _arithmetic("multiply")
    __truediv__ = _arithmetic("divide")
    __radd__ = _arithmetic("add", reflected=True)
    __rsub__ = _arithmetic("subtract", reflected=True)
    __rmul__ = _arithmetic("multiply", reflected=True)
    __rtruediv__ = _arithmetic("divide", reflected=True)
    __iadd__ = _in_place("add")
    __isub__ = _in_place("subtract")
    __imul__ = _in_place("multiply")
    __itruediv__ = _in_place("divide")
    __eq__ = _comparison(operator.eq)
    __ne__ = _comparison(operator.ne)
    __lt__ = _comparison(operator.lt)
    __le__ = _comparison(operator.le)
    __gt__ = _comparison(operator.gt)
    __ge__ = _comparison(operator.ge)
    __hash__ = _core.TensorBase.__hash__


_core.set_tensor_type(Tensor)


def _expand_ellipsis(key: tuple[Index, ...], shape: Sequence[int]) -> list[Any]:
    used = sum(index is not None and index is not ... for index in key)
    gaps = [i for i, index in enumerate(key) if index is ...] or [len(key)]
    if used > len(shape) or len(gaps) > 1:
        raise IndexError(f"the index {key} does not fit shape {shape}")
    return [*key[: gaps[0]], *[slice(None)] * (len(shape) - used), *key[gaps[0] + 1 :]]


def _single(index: Any, axis: int, shape: Sequence[int]) -> range:
    if isinstance(index, bool) or not isinstance(index, numbers.Integral):
        raise TypeError(f"indices are integers, slices, ... or None, not {type(index).__name__}")
    position = operator.index(index)
    if not -shape[axis] <= position < shape[axis]:
        raise IndexError(f"index {position} is outside axis {axis} of shape {shape}")
    position %= shape[axis]
    return range(position, position + 1)


def _restore(array: NDArray[Any], dtype: str, device: str, requires_grad: bool) -> Tensor:
    return asarray(array, dtype=dtype, device=device, requires_grad=requires_grad)


def _host_array(data: Any, dtype: str | None) -> NDArray[Any]:
    """`data` in a type that tensors have; a copy only if it must be."""
    array = np.asarray(data)
    if dtype is None and array.dtype.name in ("uint8", "bool", "complex64"):
        return np.require(array, None, "A")
    if array.dtype.kind not in "fiubc":
        raise TypeError(f"a tensor cannot hold {array.dtype}")
    if dtype is None and array.dtype.kind == "f":
        if array.dtype.itemsize > 4 and hasattr(data, "dtype"):
            raise TypeError(f"tensors have no {array.dtype}; pass dtype=ng.float32 to convert")
        dtype = "float16" if array.dtype.itemsize == 2 else "float32"
    if dtype in (None, "int32") and not np.can_cast(array.dtype, np.int32) and array.size:
        for extreme in array.min(), array.max():
            if not -(2**31) <= extreme.item() < 2**31:
                raise ValueError(f"{extreme} does not fit int32")
    return np.require(array, "float32" if dtype == "bfloat16" else dtype or "int32", "A")


def asarray(
    data: ArrayLike | Tensor,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor with these values. On the CPU it shares an array's memory if the types agree.

    Args:
        dtype: By default an array's own; float32 for Python floats, and int32 for all integers.
            A float64 array is only converted on request.
        device: By default a tensor's own, and otherwise the best one.
        requires_grad: Whether backward() should fill in its `grad`.
    """
    name = None if dtype is None else dtype_name(dtype)
    if isinstance(data, Tensor):
        t = data.astype(name or data.dtype).to(device or data.device)
    elif tracing.current.trace:
        array = np.array(_host_array(data, name), order="C")
        constant = _core.allocate(device, array.dtype.name, array.shape)
        _core.write(constant, array)
        t = _core.copy(constant, name or constant._dtype_name)  # afresh in each replay
    else:
        t = _core.borrow(_host_array(data, name))
        t = _core.to(t.astype(name or t.dtype), device)
    if requires_grad and not t.requires_grad:
        t = t.detach()
        t.requires_grad = True
    return t


def require_tensor(x: object) -> Tensor:
    if not isinstance(x, Tensor):
        raise TypeError(f"expected a Tensor, not {type(x).__name__}; convert it with ng.asarray()")
    return x


def same_tensors(a: Iterable[Tensor], b: Iterable[Tensor]) -> bool:
    """Whether they are the same objects; `==` would compare values."""
    return all(x is y for x, y in itertools.zip_longest(a, b))


def operands(t: Tensor, other: Any) -> tuple[Tensor, Tensor | float]:
    """Both sides of arithmetic. If only one of them is on a GPU, the other goes there."""
    t = _towards(t, other)
    return t, _operand(other, t)


def _towards(t: Tensor, other: Any) -> Tensor:
    on_gpu = isinstance(other, Tensor) and other.device != "cpu"
    return t.to(other.device) if on_gpu and t.device == "cpu" else t


def _beside(data: ArrayLike | Tensor, other: Tensor) -> Tensor:
    if isinstance(data, Tensor):
        return data if data.device == other.device else data.to(other.device)
    return asarray(data, device=other.device)


def _operand(value: Any, other: Tensor) -> Tensor | float:
    if isinstance(value, float | int):
        return value
    if not isinstance(value, Tensor) and isinstance(value, numbers.Real):
        return float(value)
    return _beside(value, other)


def _for_numpy(x: Any) -> Any:
    return x.numpy() if isinstance(x, Tensor) else x
