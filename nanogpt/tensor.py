"""The Tensor class, and `asarray`, which makes one."""

import itertools
import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

import nanogpt  # for methods, which are the functions that are built on this module

from . import _core, autograd, exchange, tracing
from .dtypes import BY_NAME, DType, dtype_name
from .errors import Error

type Operand = Tensor | ArrayLike
_Number = numbers.Number | np.bool_
_REVERSED = [tuple(range(ndim))[::-1] for ndim in range(9)]


def _method(name: str) -> Callable[..., Tensor]:
    """The function of this name as a method, with NumPy's arguments."""

    def method(self: Tensor, axis: Any = None, **options: Any) -> Tensor:
        if "ddof" in options:
            options["correction"] = options.pop("ddof")
        result: Tensor = getattr(nanogpt, name)(self, axis=axis, **options)
        return result

    method.__name__, method.__doc__ = name, f"As ng.{name}."
    return method


class Tensor(_core.TensorBase):
    """An array on a device, with gradients. Make one with `ng.asarray`.

    On the CPU it shares its memory with NumPy, through `np.asarray`, `memoryview` or DLPack.
    """

    _grad: Tensor | None = None
    _is_transient = False  # a compiled function's next call overwrites it

    @property
    def dtype(self) -> DType:
        return BY_NAME[self._dtype_name]

    @property
    def T(self) -> Tensor:
        """A view with the axes reversed."""
        return _core.permute(self, _REVERSED[self.ndim])

    @property
    def mT(self) -> Tensor:
        """A view with the last two axes swapped."""
        if self.ndim < 2:
            raise ValueError(f"a tensor of shape {self.shape} holds no matrices")
        return _core.permute(self, (*range(self.ndim - 2), -1, -2))

    @property
    def real(self) -> Tensor:
        """A view."""
        return _core.as_real(self)[..., 0] if self._dtype_name == "complex64" else self

    @property
    def imag(self) -> Tensor:
        """A view, of a complex tensor."""
        is_complex = self._dtype_name == "complex64"
        return _core.as_real(self)[..., 1] if is_complex else _core.map("imag", self)

    def reshape(self, *shape: Any) -> Tensor:
        """The same elements in another shape; a view where the layout allows."""
        return _core.reshape(self, shape[0] if len(shape) == 1 else shape)

    def ravel(self) -> Tensor:
        return _core.reshape(self, self.size)

    def flatten(self) -> Tensor:
        """A copy with one axis."""
        return self.ravel().copy()

    def transpose(self, *axes: Any) -> Tensor:
        """As NumPy's: a view with all the axes in this order, or reversed."""
        return _core.permute(self, axes[0] if len(axes) == 1 else axes) if axes else self.T

    sum, prod, mean, var, std = map(_method, ("sum", "prod", "mean", "var", "std"))
    max, min, argmax, argmin = map(_method, ("max", "min", "argmax", "argmin"))
    all, any, squeeze = map(_method, ("all", "any", "squeeze"))

    def clip(self, min: Operand | None = None, max: Operand | None = None) -> Tensor:
        return nanogpt.clip(self, min, max)

    def astype(self, dtype: DTypeLike) -> Tensor:
        """This tensor if it has that type already, and else a converted copy."""
        name = dtype_name(dtype)
        if name == self._dtype_name:
            return self
        if self._dtype_name == "complex64" and name != "bool":
            raise TypeError(f"{name} would lose the imaginary parts; use ng.real() or ng.abs()")
        return _core.copy(self, name)

    def copy(self) -> Tensor:
        return _core.copy(self, self._dtype_name)

    def to(self, device: str | None) -> Tensor:
        """This tensor if it is on that device already, and else a copy there."""
        trace = tracing.current.trace
        if trace is None or not self._is_settled or self.requires_grad:
            return _core.to(self, device)
        device = _core.open_device(device)[0]
        if device == self.device:
            return self
        moved = tracing.stand_in(self, device)
        trace.before.append(lambda: _core.assign(moved, _core.to(self, device)))
        return moved

    def to_device(self, device: str, /, *, stream: None = None) -> Tensor:
        """The array API's name for `to`."""
        return self.to(device)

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

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def detach(self) -> Tensor:
        """A view that gradients do not pass through."""
        return _core.detach(self)

    @property
    def grad(self) -> Tensor | None:
        """The sum of what backward() has found for this tensor. Set it to None to start afresh."""
        if tracing.current.trace:
            tracing.current.trace.use_grad(self, read=True)
        elif self._grad is not None and self._grad._is_transient:
            self._grad = self._grad.copy()
        return self._grad

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        if value is not None and not (isinstance(value, Tensor) and value.shape == self.shape):
            raise ValueError(f"grad must be None or a Tensor of shape {self.shape}")
        if tracing.current.trace:
            tracing.current.trace.use_grad(self, read=False)
        self._grad = value

    def _as_transient(self) -> Tensor:
        view = self.detach()
        view._is_transient = True
        return view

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

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, "2021.12", "2022.12", "2023.12", "2024.12"):
            raise ValueError(f"the array API of {api_version} is not offered")
        return nanogpt

    __array__ = exchange.as_array
    __array_ufunc__ = exchange.array_ufunc
    __array_function__ = exchange.array_function
    __dlpack__ = exchange.dlpack
    __dlpack_device__ = exchange.dlpack_device

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.numpy().copy(), self._dtype_name, self.device, self.requires_grad)

    def _get_item(self, key: Any) -> Tensor:
        """For the bindings, which only take keys that give a view."""
        return nanogpt.ops.subscripts.get_item(self, key)

    def _set_item(self, key: Any, value: Operand) -> None:
        nanogpt.ops.subscripts.set_item(self, key, value)

    @staticmethod
    def _operands(in_place: bool, *values: Any) -> tuple[Any, ...]:
        """For the bindings: the arguments of an elementwise function, on one device."""
        known = all(isinstance(x, Tensor | np.ndarray | _Number | list | tuple) for x in values)
        if not known or not any(isinstance(x, Tensor) for x in values):
            return NotImplemented  # type: ignore[no-any-return]
        device = values[0].device if in_place else common_device(values)
        return tuple(_operand(x, device) for x in values)

    @staticmethod
    def _matmul(a: Operand, b: Operand) -> Tensor:
        return nanogpt.matmul(a, b)

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Operand) -> bool:
        return bool(nanogpt.any(self == value))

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

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self.ndim or self._dtype_name not in ("int32", "int64", "uint8"):
            raise TypeError(f"a {self.dtype} tensor of shape {self.shape} is not an integer")
        return int(self.item())


_core.set_tensor_type(Tensor)


def _restore(array: NDArray[Any], dtype: str, device: str, requires_grad: bool) -> Tensor:
    return asarray(array, dtype=dtype, device=device, requires_grad=requires_grad)


def _holds_tensors(data: object) -> bool:
    """Through NumPy they would lose their gradients."""
    if not isinstance(data, list | tuple):
        return False
    types = set(map(type, data))
    is_nested = any(issubclass(each, list | tuple) for each in types)
    return Tensor in types or (is_nested and any(map(_holds_tensors, data)))


def asarray(
    data: ArrayLike | Tensor,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    copy: bool | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor with these values. On the CPU it shares an array's memory if the types agree.

    Args:
        dtype: By default an array's own; float32 for Python floats, and int64 for Python
            integers. A float64 array is only converted on request.
        device: By default a tensor's own, and otherwise the best one.
        copy: True always copies, and False raises ValueError rather than do so.
        requires_grad: Whether backward() should fill in its `grad`.
    """
    name = None if dtype is None else dtype_name(dtype)
    if isinstance(data, Tensor):
        t = data.astype(name or data.dtype).to(device or data.device)
        shared = t is data
    elif _holds_tensors(data):
        items: Any = data
        device = device or common_device(items)
        t = nanogpt.stack([asarray(x, dtype=name, device=device) for x in items])
        shared = False
    elif _core.is_recording():
        array = np.array(exchange.host_array(data, name), order="C")
        constant = _core.allocate(device, array.dtype.name, array.shape)
        _core.write(constant, array)
        t, shared = _core.copy(constant, name or constant._dtype_name), False  # afresh each replay
    else:
        array = exchange.host_array(data, name)
        borrowed = _core.borrow(array)
        t = _core.to(borrowed.astype(name or borrowed.dtype), device)
        shared = t is borrowed and (array is data or array.base is not None or copy is True)
    if copy is False and not shared:
        raise ValueError(f"these values need a copy to become {t.dtype} on {t.device}")
    if copy and shared:
        t = t.copy()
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


def common_device(values: Iterable[object]) -> str | None:
    """The GPU that any of the tensors is on, or else the CPU; None without tensors."""
    devices = [x.device for x in values if isinstance(x, Tensor)]
    return next((device for device in devices if device != "cpu"), devices[0] if devices else None)


def on_one_device(*values: Operand) -> Sequence[Tensor]:
    """The values as tensors on their `common_device`."""
    first = values[0]
    for x in values:
        if type(x) is not Tensor or x.device != first.device:  # type: ignore[union-attr]
            device = common_device(values)
            return [asarray(x, device=device) for x in values]
    return values  # type: ignore[return-value]


def _operand(value: Any, device: str | None) -> Any:
    """Numbers stay so, and take the precision of the tensors beside them."""
    if not isinstance(value, _Number):
        return asarray(value, device=device)
    return value.item() if isinstance(value, np.generic) else value
