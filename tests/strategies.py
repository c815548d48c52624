"""Hypothesis strategies for tensors, and the comparison with a reference."""

import functools
import inspect

import numpy as np
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import nanogpt as ng

FLOATS = ["float32", "float16"]
INTEGERS = ["int32", "int64", "uint8"]
DTYPES = [*FLOATS, *INTEGERS, "bool", "complex64"]
NOT_FINITE = [np.nan, np.inf, -np.inf]


def examples(cpu=40, vulkan=6):
    """Runs a test of (device, draw, ...) on seeded examples.

    A software driver compiles a kernel for nearly each one, so it gets few.
    """

    def decorate(test):
        @functools.wraps(test)
        def run(device, **fixed):
            @settings(
                max_examples=cpu if device == "cpu" else vulkan,
                derandomize=True,
                database=None,
                deadline=None,
                phases=[Phase.generate, Phase.shrink] if device == "cpu" else [Phase.generate],
                suppress_health_check=list(HealthCheck),
            )
            @given(st.data())
            def one(data):
                with np.errstate(all="ignore"):
                    test(device=device, draw=data.draw, **fixed)

            one()

        run.__signature__ = _without_draw(test)
        return run

    return decorate


def _without_draw(test):
    signature = inspect.signature(test)
    return signature.replace(parameters=[p for n, p in signature.parameters.items() if n != "draw"])


def shapes(min_dims=0, max_dims=4, min_side=0):
    """Now and then an axis is longer than a vector."""
    sides = st.sampled_from([n for n in (3, 2, 4, 1, 5, 8, 19, 0) if n >= min_side])
    return st.lists(sides, min_size=min_dims, max_size=max_dims).map(tuple)


@st.composite
def broadcastable(draw, shape):
    """A shape that broadcasts to this one."""
    kept = shape[min(draw(st.sampled_from([0, 0, 1, 4])), len(shape)) :]
    return tuple(draw(st.sampled_from([n, n, 1])) for n in kept)


@st.composite
def values(draw, dtype="float32", shape=None, finite=False):
    """An array of modest numbers with ties and zeros. Unless `finite`, some may not be."""
    shape = draw(shapes()) if shape is None else shape
    random = np.random.default_rng(draw(st.integers(0, 999)))
    kind = np.dtype(dtype).kind
    x = np.asarray(random.normal(size=shape) * 3)
    if kind == "c":
        x = x + 1j * random.normal(size=shape)
    x = np.where(random.random(shape) < 0.2, np.round(x), x)
    if kind in "fc" and not finite and draw(st.booleans()):
        x = np.where(random.random(shape) < 0.2, random.choice(NOT_FINITE, shape), x)
    return np.asarray(x > 0 if kind == "b" else np.abs(x) if kind == "u" else x).astype(dtype)


def holds(device, dtype):
    """The plain Vulkan tier has no 16-bit types."""
    return dtype not in ("float16", "bfloat16") or ng.device.open_device(device).half_storage


def dtypes(device, names=DTYPES):
    return st.sampled_from([name for name in names if holds(device, name)])


@st.composite
def laid_out(draw, array, device):
    """A tensor equal to the array, and maybe transposed, reversed or spaced out in memory."""
    order = draw(st.permutations(range(array.ndim)))
    steps = draw(st.tuples(*[st.sampled_from([1, 1, -1, 2])] * array.ndim))
    key = (*(slice(None, None, step) for step in steps), ...)
    stored = np.zeros(
        [array.shape[a] * abs(s) for a, s in zip(order, steps, strict=True)], array.dtype
    )
    stored[key] = array.transpose(order)
    return ng.permute_dims(ng.asarray(stored, device=device)[key], np.argsort(order).tolist())


@st.composite
def tensors(draw, device, dtype="float32", shape=None, finite=False):
    """An array and the equal tensor, in any layout. Now and then an axis is broadcast."""
    array = draw(values(dtype, shape, finite))
    if array.size and array.ndim and draw(st.integers(0, 4)) == 4:
        axis = draw(st.integers(0, array.ndim - 1))
        part = array.take([0], axis)
        t = ng.broadcast_to(draw(laid_out(part, device)), array.shape)
        return np.broadcast_to(part, array.shape).copy(), t
    return array, draw(laid_out(array, device))


def assert_matches(t, expected, dtype=None, rtol=1e-5, atol=1e-6):
    """In shape, dtype and values. Whole numbers are exact, and float16 is within its last bit."""
    expected = np.asarray(expected)
    dtype = np.dtype(dtype or expected.dtype)
    assert isinstance(t, ng.Tensor)
    assert (t.shape, t.dtype) == (expected.shape, dtype)
    if dtype.kind not in "fc":
        np.testing.assert_array_equal(t.numpy(), expected)
        return
    if dtype == np.float16:
        rtol, atol = max(rtol, 2e-3), max(atol, 1e-4)
    np.testing.assert_allclose(t.numpy(), expected.astype(dtype), rtol=rtol, atol=atol)


def assert_close(t, expected, tolerance=1e-5):
    """For sums, whose errors go with the largest element rather than with each."""
    assert t.shape == expected.shape
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(t.numpy(), expected, rtol=0, atol=tolerance * largest)
