"""Reductions and running sums, against NumPy and PyTorch."""

import warnings

import numpy as np
import pytest
from gradients import assert_same_gradients
from hypothesis import strategies as st
from strategies import DTYPES, assert_matches, dtypes, examples, shapes, tensors, values

import nanogpt as ng

REAL = [name for name in DTYPES if name != "complex64"]


def axes_of(ndim, several=True):
    one = st.integers(-ndim, ndim - 1) if ndim else st.nothing()
    many = st.lists(one, unique_by=lambda a: a % ndim).map(tuple) if ndim else st.just(())
    return (many if several else st.nothing()) | one | st.none()


def widened(array):
    return array.astype({"f": "float64", "c": "complex128"}.get(array.dtype.kind, "int64"))


def sum_type(array):
    return array.dtype if array.dtype.kind in "fc" else np.int64


@pytest.mark.parametrize("name", ["sum", "prod"])
@examples()
def test_sums_and_products(device, draw, name):
    shape = draw(shapes(max_dims=4 if name == "sum" else 2))
    dtype = draw(dtypes(device))
    array, t = draw(tensors(device, dtype, shape, finite=dtype == "complex64"))
    if name == "prod" and array.dtype.kind in "fc":
        array, t = array / 2, t / 2  # or float32 would overflow on the way
    options = {"axis": draw(axes_of(array.ndim)), "keepdims": draw(st.booleans())}
    expected = getattr(np, name)(widened(array), **options)
    assert_matches(getattr(ng, name)(t, **options), expected, sum_type(array), 1e-4, 1e-3)


@pytest.mark.parametrize("name", ["max", "min", "argmax", "argmin"])
@examples(vulkan=4)
def test_extremes(device, draw, name):
    array, t = draw(tensors(device, draw(dtypes(device, REAL))))
    options = {
        "axis": draw(axes_of(array.ndim, "arg" not in name)),
        "keepdims": draw(st.booleans()),
    }
    try:
        expected = getattr(np, name)(array, **options)
    except ValueError:
        with pytest.raises(ValueError, match="empty axis"):
            getattr(ng, name)(t, **options)
    else:
        assert_matches(getattr(ng, name)(t, **options), expected, rtol=0, atol=0)


@pytest.mark.one_tier
@examples(cpu=100)
def test_truths(device, draw):
    name = draw(st.sampled_from(["all", "any", "count_nonzero"]))
    array, t = draw(tensors(device, draw(dtypes(device))))
    options = {"axis": draw(axes_of(array.ndim)), "keepdims": draw(st.booleans())}
    assert_matches(getattr(ng, name)(t, **options), getattr(np, name)(array, **options))


@pytest.mark.one_tier
@examples(cpu=120)
def test_statistics(device, draw):
    name = draw(st.sampled_from(["mean", "var", "std", "logsumexp"]))
    dtype = draw(dtypes(device, REAL if name == "logsumexp" else DTYPES))
    array, t = draw(tensors(device, dtype, finite=dtype == "complex64"))
    options = {"axis": draw(axes_of(array.ndim)), "keepdims": draw(st.booleans())}
    exact = array.astype("complex128" if dtype == "complex64" else "float64")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about empty axes
        if name in ("var", "std"):
            correction = draw(st.integers(0, 1))
            expected = getattr(np, name)(exact, ddof=correction, **options)
            options["correction"] = correction
        elif name == "mean":
            expected = exact.mean(**options)
        else:
            expected = np.log(np.exp(exact).sum(**options))
    result = dtype if "float" in dtype or (dtype, name) == ("complex64", "mean") else "float32"
    assert_matches(getattr(ng, name)(t, **options), expected, result, 1e-4, 1e-5)


@pytest.mark.parametrize("name", ["sum", "prod"])
@examples(vulkan=4)
def test_running(device, draw, name):
    dtype = draw(dtypes(device))
    array, t = draw(tensors(device, dtype, draw(shapes(1)), finite=dtype == "complex64"))
    axis, initial = draw(st.integers(-array.ndim, array.ndim - 1)), draw(st.booleans())
    expected = getattr(np, f"cum{name}")(widened(array), axis)
    if initial:
        expected = np.insert(expected, 0, name == "prod", axis)
    result = getattr(ng, f"cumulative_{name}")(t, axis=axis, include_initial=initial)
    assert_matches(result, expected, sum_type(array), 1e-4, 1e-5)


@pytest.mark.one_tier
@examples(vulkan=3)
def test_diff(device, draw):
    dtype = draw(dtypes(device))
    array, t = draw(tensors(device, dtype, draw(shapes(1)), finite=True))
    options = {"axis": draw(st.integers(-array.ndim, -1)), "n": draw(st.integers(0, 2))}
    edges = {"prepend": array[..., ::-1].copy(), "append": np.ones((), dtype)}
    options |= {name: edge for name, edge in edges.items() if draw(st.booleans())}
    assert_matches(ng.diff(t, **options), np.diff(array, **options))


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((1, 70001, 1), "float32"),
        ((2, 12000, 3), "int64"),
        ((1, 600, 2052), "float32"),
        ((3, 33000, 1), "uint8"),
        ((3000, 5, 1), "int32"),
    ],
)
def test_long_axes_in_parts(device, shape, dtype):
    random = np.random.default_rng(0)
    array = random.integers(1, 200, shape).astype(dtype)
    if dtype == "int64":
        array = (array - 100) * (2**40 + 1)
    t = ng.asarray(array, dtype=dtype, device=device)
    assert_matches(ng.sum(t, axis=1), widened(array).sum(1), sum_type(array), 0, 0)
    assert_matches(ng.cumulative_sum(t, axis=1), widened(array).cumsum(1), sum_type(array), 0, 0)
    if dtype == "float32":
        array[0, -3:, 0] = np.nan
    assert_matches(
        ng.argmin(ng.asarray(array, dtype=dtype, device=device), axis=1), array.argmin(1)
    )


@pytest.mark.one_tier
def test_accuracy_and_types(device):
    assert [float(ng.mean(ng.ones(n, device=device))) for n in (41, 47, 55)] == [1, 1, 1]
    assert int(ng.argmax(ng.full(9, -np.inf, device=device))) == 0
    large = ng.asarray([2**31 - 1] * 3, dtype=ng.int32, device=device)
    assert int(ng.sum(large)) == 3 * (2**31 - 1)
    assert_matches(ng.sum(ng.asarray([1.6, 1.6], device=device), dtype=ng.int32), np.int32(2))
    far = ng.asarray([1e4, 1e4 + 1], device=device)
    assert float(ng.var(far)) == 0.25
    assert float(ng.logsumexp(far)) == pytest.approx(1e4 + np.log1p(np.e))


def test_halves_are_summed_in_float32():
    halves = ng.ones((70000, 2), dtype=ng.float16, device="cpu")
    wide = np.random.default_rng(0).normal(size=(130, 2051)).astype(np.float16)
    assert_matches(ng.argmax(ng.asarray(wide, device="cpu"), axis=0), wide.argmax(0))
    assert_matches(ng.sum(halves, axis=0, dtype=ng.float32), np.float32([70000, 70000]), rtol=0)
    assert_matches(ng.mean(halves), np.float16(1))
    assert ng.sum(halves.astype(ng.bfloat16)).dtype == ng.bfloat16


GRADIENTS = {
    "sum": lambda torch, t, a: t.sum(a),
    "mean": lambda torch, t, a: t.mean(a),
    "prod": lambda torch, t, a: t.prod(a),
    "max": lambda torch, t, a: t.amax(a),
    "min": lambda torch, t, a: t.amin(a),
    "var": lambda torch, t, a: t.var(a, correction=0),
    "std": lambda torch, t, a: t.std(a, correction=0),
    "logsumexp": lambda torch, t, a: t.logsumexp(a),
    "cumulative_sum": lambda torch, t, a: t.cumsum(a),
    "cumulative_prod": lambda torch, t, a: t.cumprod(a),
    "diff": lambda torch, t, a: t.diff(dim=a),
}


@pytest.mark.one_tier
@pytest.mark.parametrize("name", GRADIENTS)
@examples(cpu=12, vulkan=1)
def test_gradients(device, draw, name):
    array = draw(values(shape=draw(shapes(2, 3, min_side=1)), finite=True))
    array = np.round(array / 1.5) / 2  # many zeros and ties
    axis = draw(st.integers(-array.ndim, array.ndim - 1))
    assert_same_gradients(
        lambda t: getattr(ng, name)(t.T, axis=axis),
        lambda torch, t: GRADIENTS[name](torch, t.permute(*range(t.ndim)[::-1]), axis),
        [array],
        device,
        atol=1e-4,
    )


def test_ties_share_the_gradient_across_separate_axes():
    x = ng.asarray([[[1.0, 1.0]] * 2, [[1.0, 0.0]] * 2], device="cpu", requires_grad=True)
    ng.sum(ng.max(x, axis=np.array([0, 2]))).backward()
    assert_matches(x.grad, x.numpy() / 3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: ng.sum(t, axis=(0, -2)), ValueError, "twice"),
        (lambda t: ng.argmax(t, axis=2), ValueError, r"axis=2 .* \(2, 3\)"),
        (lambda t: ng.mean(t, axis=1.0), TypeError, "float"),
        (lambda t: ng.max(t.astype(ng.complex64)), TypeError, "complex64"),
        (lambda t: ng.cumulative_sum(t), ValueError, "needs an axis"),
        (lambda t: ng.diff(t, n=-1), ValueError, "-1"),
        (lambda t: ng.var([1.0]), TypeError, "ng.asarray"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(ng.ones((2, 3), device="cpu"))
