"""Seeded random numbers, made on the device.

Each draw takes a 64-bit key from its stream, and hashes it with the position of each element. So a
seed gives the same bits on every device. A stream's state is in tensors and advances by ops, so a
compiled function draws at each replay what it would have drawn eagerly.

`size` is the result's shape. Each draw also takes `seed=`, which makes it the first draw of
`default_rng(seed)` and leaves the stream as it is.
"""

import functools
import math
import threading
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _core, ops
from .arguments import integer, number
from .dtypes import dtype_name
from .errors import Error
from .ops.constants import constant, counting, device_id
from .ops.creation import Shape
from .ops.manipulation import listed
from .ops.positions import axis_of
from .ops.types import FLOATS
from .tensor import Operand, Tensor, asarray, common_device, require_tensor

__all__ = [
    "Generator",
    "bernoulli",
    "categorical",
    "default_rng",
    "integers",
    "next_seed",
    "normal",
    "permutation",
    "seed",
    "truncated_normal",
    "uniform",
]

_LEAST_MASS = 1e-30  # of a truncated normal; float32 must resolve 2^-24 of it
_lock = threading.Lock()


class _Stream(NamedTuple):
    words: Tensor  # int32 [2], from the seed
    draws: Tensor  # int32 [], so far


class Generator:
    """A stream of random numbers for each device. Make one with `default_rng`."""

    def __init__(self, seed: int | None = None) -> None:
        self._seed = None if seed is None else integer("seed", seed)
        self._streams: dict[str, _Stream] = {}
        self._restarts = _core.is_recording()  # at each replay, as it would at each call

    def seed(self, seed: int | None = None) -> None:
        """Starts the streams afresh, also for functions that are already compiled."""
        if _core.is_recording():
            raise Error("a stream cannot be seeded inside ng.compile; give the draw a seed=")
        with _lock:
            self._seed = None if seed is None else integer("seed", seed)
            for stream in self._streams.values():
                for t, array in zip(stream, self._start(), strict=True):
                    _core.write(t, array)

    def next_seed(self, device: str | None = None) -> Tensor:
        """The key of the next draw, as int32 [2], for an op that draws its own numbers."""
        device = device_id(device)
        with _lock:
            if device not in self._streams:
                place = asarray if self._restarts else constant
                self._streams[device] = _Stream(*(place(a, device=device) for a in self._start()))
            words, draws = self._streams[device]
            key = _core.map("random_bits", draws, words)
            draws += 1
        return key

    def uniform(
        self,
        low: float | Tensor = 0.0,
        high: float | Tensor = 1.0,
        size: Shape | None = None,
        *,
        dtype: DTypeLike | None = None,
        device: str | None = None,
        seed: int | None = None,
    ) -> Tensor:
        """Floats from `low` up to, but without, `high`."""
        name = _float_name(dtype)
        shape, device, (low, high) = _layout(size, device, low=low, high=high)
        top = high - abs(high) * ops.finfo(name).eps  # which cannot be rounded up to `high`
        if isinstance(low, Tensor) or isinstance(high, Tensor):
            top = ops.maximum(top, low)
        elif low <= high:
            top = max(top, low)
        else:
            raise ValueError(f"low must be at most high, not {low} and {high}")
        steps = _steps(self._words(shape, device, seed), 24)
        return ops.minimum(_core.map("fma", steps, (high - low) / 2**24, low), top).astype(name)

    def normal(
        self,
        loc: float | Tensor = 0.0,
        scale: float | Tensor = 1.0,
        size: Shape | None = None,
        *,
        dtype: DTypeLike | None = None,
        device: str | None = None,
        seed: int | None = None,
    ) -> Tensor:
        """Floats with mean `loc` and standard deviation `scale`, which both get gradients."""
        name = _float_name(dtype)
        shape, device, (loc, scale) = _layout(size, device, loc=loc, scale=scale)
        count = math.prod(shape)
        u, v = _fractions(self._words((2, (count + 1) // 2), device, seed))
        radius = ops.sqrt(ops.log(u) * -2)  # Box and Muller's: a cosine and a sine from each pair
        quarters = counting(2, device)[:, None] * (math.pi / 2)
        z = radius * ops.cos(_core.map("fma", v, 2 * math.pi, quarters))
        return _core.map("fma", z.reshape(-1)[:count].reshape(shape), scale, loc).astype(name)

    def truncated_normal(
        self,
        loc: float | Tensor = 0.0,
        scale: float | Tensor = 1.0,
        size: Shape | None = None,
        *,
        lower: float = -2.0,
        upper: float = 2.0,
        dtype: DTypeLike | None = None,
        device: str | None = None,
        seed: int | None = None,
    ) -> Tensor:
        """Those of `normal` that lie from `lower` to `upper` standard deviations above `loc`."""
        name = _float_name(dtype)
        shape, device, (loc, scale) = _layout(size, device, loc=loc, scale=scale)
        lower, upper = number("lower", lower, "[-inf, inf)"), number("upper", upper, "(-inf, inf]")
        below, above = _tail(-lower), _tail(upper)
        mass = _tail(lower) - above if lower > 0 else _tail(-upper) - below
        if not mass > _LEAST_MASS:
            raise ValueError(f"a normal number is all but never from {lower} to {upper}")
        u = _fractions(self._words(shape, device, seed))
        left, right = _core.map("fma", u, mass, below), _core.map("fma", 1 - u, mass, above)
        z = ops.copysign(_tail_start(ops.minimum(left, right)), left - right)
        return _core.map("fma", ops.clip(z, lower, upper), scale, loc).astype(name)

    def integers(
        self,
        low: int,
        high: int | None = None,
        size: Shape | None = None,
        *,
        dtype: DTypeLike = "int64",
        device: str | None = None,
        seed: int | None = None,
    ) -> Tensor:
        """Integers from `low` up to, but without, `high`; or from 0 up to `low`."""
        limits = ops.iinfo(dtype)
        low, high = (0, low) if high is None else (low, high)
        low = integer("low", low, limits.min, limits.max)
        span = integer("high", high, low + 1, min(limits.max + 1, low + 2**63)) - low
        shape, device, _ = _layout(size, device)
        return (
            (self._below(span, math.prod(shape), device, seed) + low).reshape(shape).astype(dtype)
        )

    def permutation(
        self, x: Operand, axis: int = 0, *, device: str | None = None, seed: int | None = None
    ) -> Tensor:
        """A tensor shuffled along an axis, or `arange(x)` shuffled."""
        if np.isscalar(x):
            return ops.argsort(self._long_words((integer("x", x),), device_id(device), seed))
        x = asarray(x, device=device)
        axis = axis_of(x, axis)
        return _core.take(x, self.permutation(x.shape[axis], device=x.device, seed=seed), axis)

    def categorical(
        self, logits: Tensor, size: Shape | None = None, *, seed: int | None = None
    ) -> Tensor:
        """Positions along the last axis, with the probabilities `softmax(logits)`.

        The other axes broadcast to `size`.
        """
        if not require_tensor(logits).ndim or not logits.shape[-1]:
            raise ValueError(f"logits of shape {logits.shape} have no classes to choose from")
        shape, device, _ = _layout(size, None, logits=logits[..., 0])
        logits = logits.detach().astype("float32")
        logits = logits - ops.max(logits, axis=-1, keepdims=True)  # or it may drown the noise
        u = _fractions(self._words((*shape, logits.shape[-1]), device, seed))
        return ops.argmax(logits - ops.log(-ops.log(u)), axis=-1)

    def bernoulli(
        self,
        p: float | Tensor = 0.5,
        size: Shape | None = None,
        *,
        dtype: DTypeLike = "bool",
        device: str | None = None,
        seed: int | None = None,
    ) -> Tensor:
        """True, or 1, with probability p."""
        shape, device, (p,) = _layout(size, device, p=p)
        steps = _steps(self._words(shape, device, seed), 24)
        return ops.less(steps, p * 2**24).astype(dtype)

    def _start(self) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        words = np.random.SeedSequence(self._seed).generate_state(2).view(np.int32)
        return words, np.zeros((), np.int32)

    def _words(self, shape: tuple[int, ...], device: str, seed: int | None) -> Tensor:
        """One draw of 32 random bits for each element."""
        key = (self if seed is None else Generator(seed)).next_seed(device)
        counters = counting(math.prod(shape), device, key[0])
        return _core.reshape(_core.map("random_bits", counters, key[1]), shape)

    def _long_words(self, shape: tuple[int, ...], device: str, seed: int | None) -> Tensor:
        """63 bits each, as int64."""
        high, low = self._words((2, math.prod(shape)), device, seed)
        return (_core.map("fma", high.astype("int64"), 2**32, low) & (2**63 - 1)).reshape(shape)

    def _below(self, span: int, count: int, device: str, seed: int | None) -> Tensor:
        """Integers from 0 up to `span`, as int64."""
        if span <= 2**31:  # the whole part of span times a 62-bit fraction
            high, low = _steps(self._words((2, count), device, seed), 31).astype("int64")
            return _core.map("fma", high, span, low * span >> 31) >> 31
        if span == 2**63:
            return self._long_words((count,), device, seed)
        # A remainder favours small numbers by about span / 2^63. Sums of several even that out.
        rounds = -(-24 // (64 - span.bit_length()))
        total, *others = self._long_words((rounds, count), device, seed) % span
        for other in others:
            total = (total - (span - other)) % span
        return total


def default_rng(seed: int | None = None) -> Generator:
    """Streams of their own. Without a seed they start from the system's entropy."""
    return Generator(seed)


_shared = Generator()
seed, next_seed = _shared.seed, _shared.next_seed
uniform, normal, truncated_normal = _shared.uniform, _shared.normal, _shared.truncated_normal
integers, permutation = _shared.integers, _shared.permutation
categorical, bernoulli = _shared.categorical, _shared.bernoulli


def _float_name(dtype: DTypeLike | None) -> str:
    name = "float32" if dtype is None else dtype_name(dtype)
    if name not in FLOATS:
        raise TypeError(f"dtype must be a float type, not {name}")
    return name


def _layout(
    size: Shape | None, device: str | None, **parameters: Any
) -> tuple[tuple[int, ...], str, list[Any]]:
    """A draw's shape and device, and its parameters as floats or as float32 tensors there."""
    device = device_id(device or common_device(parameters.values()))
    values = [_parameter(name, value, device) for name, value in parameters.items()]
    shapes = [x.shape for x in values if isinstance(x, Tensor)]
    if size is None:
        return ops.broadcast_shapes(*shapes), device, values
    shape = tuple(listed(size))
    if min(shape, default=0) < 0:
        raise ValueError(f"size={size} is negative")
    if shapes and ops.broadcast_shapes(shape, *shapes) != shape:
        raise ValueError(f"parameters of shapes {shapes} do not fit size={size}")
    return shape, device, values


def _parameter(name: str, value: Any, device: str) -> float | Tensor:
    if isinstance(value, Tensor | np.ndarray):
        return asarray(value, dtype="float32", device=device)
    if isinstance(value, tuple | list):
        raise TypeError(f"{name} must be a number or a Tensor, not {value}; a shape goes in size=")
    return number(name, value, {"scale": "[0, inf)", "p": "[0, 1]"}.get(name, "(-inf, inf)"))


def _steps(words: Tensor, bits: int) -> Tensor:
    """The words, cut in place to their lowest bits."""
    words &= 2**bits - 1
    return words


def _fractions(words: Tensor) -> Tensor:
    """Floats between 0 and 1, which are never either."""
    return _core.map("fma", _steps(words, 23), 2.0**-23, 2.0**-24)


def _tail(z: float) -> float:
    """The chance that a standard normal number is above z."""
    return math.erfc(z / math.sqrt(2)) / 2


def _tail_start(chance: Tensor) -> Tensor:
    """The inverse of `_tail` up to 1/2: t = sqrt(-2 log chance), less a polynomial in log t."""
    t = ops.sqrt(ops.log(chance) * -2)
    (offset, factor), (top, *others) = _tail_polynomial()
    w = _core.map("fma", ops.log(t), factor, offset)
    total: Any = top
    for coefficient in others:
        total = _core.map("fma", w, total, coefficient)
    return t - total  # type: ignore[no-any-return]


@functools.cache
def _tail_polynomial() -> tuple[list[float], list[float]]:
    """The map from log t to [-1, 1], and the coefficients there from the highest."""
    z = np.linspace(0, 3.6, 200) ** 2  # as far as float32's chances reach
    t = np.sqrt(-2 * np.log(list(map(_tail, z))))
    fit = np.polynomial.Polynomial.fit(np.log(t), t - z, 8)
    return list(map(float, fit.mapparms())), fit.coef[::-1].tolist()
