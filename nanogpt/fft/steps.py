"""The discrete Fourier transform of rows, as real matrix products.

A length r m is split as Cooley and Tukey did: an r-point transform across r runs of m numbers, a
turn of each result by its twiddle factor, and m-point transforms of the runs. The first is one
product with a small matrix. Real and imaginary parts stay in separate runs, so each step reads what
the last one wrote as it lies, and a single copy at the end puts the frequencies in order.

A length with a large prime factor becomes a convolution of a smooth length, as Bluestein showed.
"""

import functools
import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core, ops
from ..ops.constants import constant
from ..tensor import Tensor

_RADIX = 48  # that steps aim not to exceed: more steps cost passes, and larger ones arithmetic
_LARGEST_PRIME = 127  # that is a step of its own
_MOST_STEPS = 6  # each is an axis in the last copy
_TABLES = 32  # kept of each kind


def transform(x: Tensor, n: int, sign: int, scale: float, count: int, real: bool) -> Tensor:
    """`out[b, k] = scale * sum(x[b, j] * exp(sign 2 pi i j k / n))` for k below `count`.

    x is float32 or complex64, with 1 to n columns. With `real`, only the real parts are computed.
    """
    radices = _radices(n)
    if radices is None:
        result = _by_convolution(x, n, sign, scale, count)
        return ops.real(result) if real else result
    batch, parts = len(x), 1 + (x._dtype_name == "complex64")
    run = n // radices[0]
    given = -(-x.shape[1] // run)  # the runs after these are zero
    if given * run > x.shape[1]:
        x = ops.pad(x, ((0, 0), (0, given * run - x.shape[1])))
    if parts == 2:
        x = _core.permute(_core.as_real(x), (0, 2, 1))
    x = x.reshape(batch, parts * given, run)
    for radix, following in itertools.pairwise(radices):
        y = _core.matmul(_matrix(radix, sign, 1, (parts, given), (radix, 2), x.device), x)
        y = _twiddled(y, radix, run, sign)
        parts, given, run = 2, following, run // following
        x = y.reshape(len(y) * radix, 2 * given, run)
    *earlier, last = radices
    wanted = -(-count // (n // last)), 1 if real else 2
    y = _core.matmul(x[..., 0], _matrix(last, sign, scale, (parts, given), wanted, x.device).T)
    y = y if real else _core.as_complex(y.reshape(len(y), *wanted))
    digits = _core.permute(y.reshape(batch, *earlier, wanted[0]), (0, *range(len(radices), 0, -1)))
    return digits.reshape(batch, n // last * wanted[0])[:, :count]


def _twiddled(y: Tensor, radix: int, run: int, sign: int) -> Tensor:
    """Swapping the parts by a copy gives the arithmetic long rows, which more than pays for it."""
    pairs, shape = y.reshape(len(y) * radix, 2 * run), (len(y), radix * 2 * run)
    swapped = _core.concat((pairs[:, run:], pairs[:, :run]), 1).reshape(shape)
    cosines, sines = _twiddles(radix, run, sign, y.device)
    return _core.map("fma", swapped, sines, y.reshape(shape) * cosines)


@functools.lru_cache(256)
def _radices(n: int) -> tuple[int, ...] | None:
    """Factors of n that are about equal, or None if it has a large prime one."""
    primes, rest = [], n
    for p in range(2, _LARGEST_PRIME + 1):
        while rest % p == 0:
            primes.append(p)
            rest //= p
    if rest > 1:
        return None
    steps = 1 if n <= 2 * _RADIX else min(math.ceil(math.log(n, _RADIX)), len(primes), _MOST_STEPS)
    radices = [1] * steps
    for p in reversed(primes):
        radices[radices.index(min(radices))] *= p
    return tuple(sorted(radices))


def _turns(steps: NDArray[Any], n: int, sign: int) -> NDArray[np.complex128]:
    """exp(sign 2 pi i steps / n), with exact zeros."""
    return np.exp(sign * 2j * np.pi / n * (steps % n)).round(14)  # type: ignore[no-any-return]


@functools.lru_cache(_TABLES)
def _matrix(
    n: int, sign: int, scale: float, inputs: tuple[int, int], outputs: tuple[int, int], device: str
) -> Tensor:
    """The n-point transform, from (part, position) to (frequency, part), cut to those sizes."""
    w = scale * _turns(np.outer(np.arange(outputs[0]), np.arange(inputs[1])), n, sign)
    blocks = np.array([[w.real, -w.imag], [w.imag, w.real]])[: outputs[1], : inputs[0]]
    matrix = blocks.transpose(2, 0, 1, 3).reshape(math.prod(outputs), math.prod(inputs))
    return constant(matrix.astype(np.float32), device)


@functools.lru_cache(_TABLES)
def _twiddles(radix: int, run: int, sign: int, device: str) -> tuple[Tensor, Tensor]:
    """The factors of each part in [radix, 2, run], and of the other part."""
    w = _turns(np.outer(np.arange(radix), np.arange(run)), radix * run, sign).astype(np.complex64)
    cosines, sines = np.hstack([w.real, w.real]), np.hstack([-w.imag, w.imag])
    return constant(cosines.ravel(), device), constant(sines.ravel(), device)


def _by_convolution(x: Tensor, n: int, sign: int, scale: float, count: int) -> Tensor:
    """2 j k = j^2 + k^2 - (k - j)^2."""
    chirp, spectrum = _chirp(n, sign, x.device)
    size = len(spectrum)
    product = transform(x * chirp[: x.shape[1]], size, -1, 1, size, False) * spectrum
    return transform(product, size, 1, scale / size, count, False) * chirp[:count]


@functools.lru_cache(_TABLES)
def _chirp(n: int, sign: int, device: str) -> tuple[Tensor, Tensor]:
    """exp(sign pi i j^2 / n), and the spectrum of its conjugate for j from 1 - n to n - 1."""
    size = min(odd << ((2 * n - 2) // odd).bit_length() for odd in (1, 3, 5, 9))
    chirp = _turns(np.arange(n, dtype=np.int64) ** 2, 2 * n, sign)
    kernel = np.concatenate([chirp, np.zeros(size - 2 * n + 1), chirp[:0:-1]]).conj()
    spectrum = np.fft.fft(kernel).astype(np.complex64)
    return constant(chirp.astype(np.complex64), device), constant(spectrum, device)
