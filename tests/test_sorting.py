"""Sorting, searching and sets, against NumPy."""

import numpy as np
import pytest
from gradients import assert_same_gradients
from hypothesis import strategies as st
from strategies import DTYPES, assert_matches, dtypes, examples, shapes, tensors

import nanogpt as ng

REAL = [name for name in DTYPES if name != "complex64"]


def stable_order(array, axis=-1, descending=False):
    if not descending:
        return np.argsort(array, axis, kind="stable")
    return array.shape[axis] - 1 - np.flip(stable_order(np.flip(array, axis), axis), axis)


@examples(cpu=60)
def test_sort_and_top_k(device, draw):
    array, t = draw(tensors(device, draw(dtypes(device, REAL)), draw(shapes(1))))
    axis, descending = draw(st.integers(-array.ndim, array.ndim - 1)), draw(st.booleans())
    order = stable_order(array, axis, descending)
    assert_matches(ng.argsort(t, axis=axis, descending=descending), order)
    result = ng.sort(t, axis=axis, descending=descending).numpy()
    assert result.tobytes() == np.take_along_axis(array, order, axis).tobytes()  # zeros' signs too

    k = draw(st.integers(0, array.shape[axis]))
    top = ng.top_k(t, k, axis=axis, mode="largest" if descending else "smallest")
    assert_matches(top.indices, order.take(range(k), axis))
    assert_matches(top.values, result.take(range(k), axis))


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("shape", [(70, 129), (3, 1025), (2, 5001), (1, 131075)])
def test_long_rows(device, shape, dtype):
    if device != "cpu":  # which alone treats a very long row differently
        shape = shape[0], min(shape[1], 9001)
    random = np.random.default_rng(0)
    if dtype == "int64":
        array = random.choice(np.append(random.integers(-(2**63), 2**63, 300), 2**63 - 1), shape)
    else:
        array = random.choice(
            np.float32([*random.normal(size=300), np.nan, -np.nan, -0.0, 0]), shape
        )
    t = ng.asarray(array, dtype=dtype, device=device)
    assert_matches(ng.argsort(t), stable_order(array))
    for k in 2, shape[1] // 64, shape[1] - 3:
        assert_matches(ng.top_k(t, k).indices, stable_order(array, descending=True)[:, :k])


@examples(vulkan=4)
def test_searchsorted_and_isin(device, draw):
    members, m = draw(tensors(device, draw(dtypes(device, REAL)), draw(shapes(1, 1))))
    array, t = draw(tensors(device, draw(st.sampled_from([members.dtype.name, "float32"]))))
    side, invert = draw(st.sampled_from(["left", "right"])), draw(st.booleans())
    expected = np.searchsorted(np.sort(members), array, side)
    assert_matches(ng.searchsorted(m, t, side=side, sorter=ng.argsort(m)), expected)
    assert_matches(ng.isin(t, m, invert=invert), np.isin(array, members, invert=invert))


def test_isin_of_complex_numbers():
    x = ng.asarray([[1j, 2], [2 + 1j, np.nan]], device="cpu")
    assert_matches(ng.isin(x, [2, 1j, np.nan, 3]), [[True, True], [False, False]])


@examples(vulkan=3)
def test_nonzero(device, draw):
    array, t = draw(tensors(device, draw(dtypes(device)), draw(shapes(1))))
    for ours, expected in zip(ng.nonzero(t), np.nonzero(array), strict=True):
        assert_matches(ours, expected)


def test_nonzero_of_a_long_mask(device):
    mask = np.random.default_rng(0).random(40003) < np.linspace(-0.5, 1.5, 40003)
    assert_matches(ng.nonzero(ng.asarray(mask, device=device))[0], np.flatnonzero(mask))


@pytest.mark.one_tier
@examples(cpu=60, vulkan=2)
def test_unique(device, draw):
    dtype = draw(dtypes(device))
    array, t = draw(tensors(device, dtype, finite=dtype == "complex64"))
    found = ng.unique_all(t)
    expected = np.unique(array, True, True, True, equal_nan=False)
    for ours, theirs in zip(found, expected, strict=True):
        assert_matches(ours.reshape(-1), theirs.reshape(-1))
    assert found.inverse_indices.shape == array.shape
    assert_matches(ng.unique_values(t), expected[0])
    assert_matches(ng.unique_counts(t).counts, expected[3])
    assert_matches(ng.unique_inverse(t).inverse_indices, found.inverse_indices.numpy())
    assert_matches(ng.unique(t, return_counts=True)[1], np.unique(array, return_counts=True)[1])


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_unique_slices(axis):
    array = np.random.default_rng(0).integers(0, 2, (2, 2, 30), np.int32).swapaxes(axis, -1)
    ours = ng.unique(ng.asarray(array, device="cpu"), True, True, True, axis)
    expected = np.unique(array, True, True, True, axis)
    assert_matches(ours[0], expected[0])
    for t, theirs in zip(ours[1:], expected[1:], strict=True):
        assert_matches(t, theirs.reshape(-1))


@pytest.mark.one_tier
def test_gradients(device):
    array = np.random.default_rng(0).normal(size=(7, 5)).astype(np.float32)
    assert_same_gradients(
        lambda t: ng.sort(t, axis=0)[:, :2] * ng.top_k(t, 2).values,
        lambda torch, t: t.sort(0).values[:, :2] * t.topk(2).values,
        [array],
        device,
    )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: ng.top_k(t, 4), ValueError, "4 elements"),
        (lambda t: ng.top_k(t, 1, mode="most"), ValueError, "'most'"),
        (lambda t: ng.sort(t.astype(ng.complex64)), TypeError, "no order"),
        (lambda t: ng.searchsorted(t, t), ValueError, "sorted tensor"),
        (lambda t: ng.nonzero(t[0, 0]), ValueError, "one axis"),
        (ng.compile(ng.nonzero), ng.Error, "nonzero depends on values"),
        (ng.compile(ng.unique_values), ng.Error, "unique depends on values"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(ng.ones((2, 3), device="cpu"))
