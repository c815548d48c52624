"""ng.fft against NumPy, and its gradients against PyTorch."""

import numpy as np
import pytest
from gradients import assert_same_gradients
from hypothesis import strategies as st
from strategies import assert_close, assert_matches, dtypes, examples, shapes, tensors, values

import nanogpt as ng

pytestmark = pytest.mark.one_tier
ALONG_ONE = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
NORMS = st.sampled_from(["backward", "ortho", "forward"])
LENGTHS = st.sampled_from([6, 1, 2, 7, 96, 131, 210])  # one step, two, and a convolution


def takes(name):
    return ["float32"] if name in ("rfft", "ihfft", "rfftn") else ["complex64", "float32"]


def assert_transform(name, t, array, **options):
    found = getattr(ng.fft, name)(t, **options)
    expected = getattr(np.fft, name)(array.astype(np.result_type(array, np.float64)), **options)
    assert found.dtype == (ng.complex64 if expected.dtype.kind == "c" else ng.float32)
    assert_close(found, expected, 1e-6)


@pytest.mark.parametrize("name", ALONG_ONE)
@examples(cpu=30, vulkan=1)
def test_along_one_axis(device, draw, name):
    shape = draw(shapes(1, 3))
    dtype = draw(dtypes(device, [*takes(name), "float16", "int32"]))
    array, t = draw(tensors(device, dtype, shape, finite=True))
    axis = draw(st.integers(-len(shape), len(shape) - 1))
    n = draw(LENGTHS | st.none() if shape[axis] > 1 else LENGTHS)
    if not shape[axis]:  # it counts as zeros
        array = array.sum(axis, keepdims=True)
    assert_transform(name, t, array, n=n, axis=axis, norm=draw(NORMS))


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn"])
@examples(cpu=15, vulkan=1)
def test_along_several(device, draw, name):
    shape = draw(shapes(1, 3, min_side=2))
    array, t = draw(tensors(device, draw(st.sampled_from(takes(name))), shape, finite=True))
    axes = draw(st.permutations(range(len(shape))))[: draw(st.integers(1, 3))]
    s = [draw(st.integers(1, 9)) for _ in axes]
    options = draw(st.sampled_from([{}, {"axes": axes}, {"axes": axes, "s": s}]))
    assert_transform(name, t, array, norm=draw(NORMS), **options)


def test_every_kind_of_length(device):
    many = [*range(1, 140), 254, 262, 1000, 1024, 2310, 4096, 127**2, 3**9, 65536, 100_003]
    for n in many if device == "cpu" else [131, 2048]:
        parts = np.random.default_rng(n).normal(size=(2, 2, n)).astype(np.float32)
        for name, array in ("fft", parts[0] + 1j * parts[1]), ("rfft", parts[0]):
            t = ng.asarray(array, device=device)
            assert_transform(name, t, array)
            if device == "cpu":
                assert_transform("i" + name, t, array, n=n)


@pytest.mark.parametrize("name", ALONG_ONE)
@examples(cpu=8, vulkan=1)
def test_gradients(device, draw, name):
    n = draw(LENGTHS)
    array = draw(values(takes(name)[0], (2, draw(st.sampled_from([n, 5, 200]))), finite=True))
    assert_same_gradients(
        lambda x: getattr(ng.fft, name)(x, n=n, norm="ortho"),
        lambda torch, x: getattr(torch.fft, name)(x, n=n, norm="ortho"),
        [array],
        device,
    )


def test_compiled_with_a_row_that_is_not_finite(device):
    step = ng.compile(lambda x: ng.fft.irfft(ng.fft.rfft(x)))
    for array in np.random.default_rng(0).normal(size=(2, 3, 90)).astype(np.float32):
        array[1, 5] = np.inf
        found = step(ng.asarray(array, device=device))
        assert_close(found[::2], array[::2], 1e-6)
        assert not np.isfinite(found.numpy()[1]).any()


@pytest.mark.parametrize("n", [1, 4, 5])
def test_frequencies(n):
    for name in "fftfreq", "rfftfreq":
        found = getattr(ng.fft, name)(n, d=0.1, device="cpu")
        assert_matches(found, getattr(np.fft, name)(n, 0.1), "float32")
    array = np.arange(3 * n).reshape(3, n)
    for name in "fftshift", "ifftshift":
        for axes in None, -1:
            found = getattr(ng.fft, name)(ng.asarray(array, device="cpu"), axes=axes)
            assert_matches(found, getattr(np.fft, name)(array, axes))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: ng.fft.fft(t, n=0), ValueError, "at least 1, not 0"),
        (lambda t: ng.fft.fft(t[0, 0]), ValueError, "axis=-1"),
        (lambda t: ng.fft.fft(t, norm="both"), ValueError, "'both'"),
        (lambda t: ng.fft.fftfreq(4, d=0), ValueError, "must not be 0"),
        (lambda t: ng.fft.rfft(t * 1j), TypeError, "of real numbers"),
        (lambda t: ng.fft.fftn(t, s=[2], axes=[0, 1]), ValueError, "differ in length"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(ng.zeros((2, 3), device="cpu"))
