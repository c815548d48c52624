"""Gather, scatter, and subscripts with arrays, against NumPy and PyTorch."""

import numpy as np
import pytest
from gradients import assert_same_gradients
from hypothesis import assume
from hypothesis import strategies as st
from strategies import (
    assert_matches,
    broadcastable,
    dtypes,
    examples,
    laid_out,
    shapes,
    tensors,
    values,
)

import nanogpt as ng


def positions(draw, size, shape):
    assume(size or not np.prod(shape))
    return np.random.default_rng(draw(st.integers(0, 99))).integers(-size, max(size, 1), shape)


def in_any_form(draw, array, device):
    """The indices as a tensor of some type and layout, as they are, or as a list."""
    form = draw(st.sampled_from(["int64", "int32", "array", "list", "uint8"]))
    if form == "array" or (form == "list" and not (array.size and array.ndim)):
        return array
    if form == "list":
        return array.tolist()
    fits = array.dtype != bool and (form != "uint8" or (array >= 0).all())
    return draw(laid_out(array.astype(form) if fits else array, device))


@st.composite
def keys(draw, shape):
    """Entries of every kind, and at least one array."""
    common, key, axis = draw(shapes(0, 2)), [], 0
    gap = draw(st.integers(0, len(shape) + 1))
    masked = draw(st.booleans())
    while axis < len(shape):
        kind = draw(st.sampled_from(["array", "slice", "array", "int", "new"]))
        if axis == gap and not any(entry is ... for entry in key):
            key.append(...)
            axis += draw(st.integers(0, len(shape) - axis))
        elif kind == "new":
            key.append(None)
        elif kind == "array" and masked:
            key.append(draw(values("bool", shape[axis : axis + draw(st.integers(0, 2))])))
            axis, masked = axis + key[-1].ndim, False
            common = (int(key[-1].sum()),)
        else:
            picks = draw(broadcastable(common)) if kind == "array" else ()
            entry = draw(st.slices(shape[axis])) if kind == "slice" else None
            entry = entry or np.asarray(positions(draw, shape[axis], picks))
            key.append(int(entry) if kind == "int" else entry)
            axis += 1
    assume(any(isinstance(entry, np.ndarray) for entry in key))
    return tuple(key)


def key_for(draw, key, device):
    return tuple(in_any_form(draw, e, device) if isinstance(e, np.ndarray) else e for e in key)


@examples(cpu=200, vulkan=10)
def test_subscripts(device, draw):
    dtype = draw(dtypes(device))
    array = draw(values(dtype, draw(shapes(1))))
    key = draw(keys(array.shape))
    t, ours = draw(laid_out(array, device)), key_for(draw, key, device)
    assert_matches(t[ours], array[key], rtol=0, atol=0)

    new, given = draw(tensors(device, dtype, draw(broadcastable(np.shape(array[key])))))
    t[ours] = given
    # NumPy does not promise which of several values stays.
    places = np.arange(array.size).reshape(array.shape)[key]
    for place, value in zip(np.ravel(places), np.broadcast_to(new, places.shape).flat, strict=True):
        array.flat[place] = value
    assert_matches(t, array, rtol=0, atol=0)


@examples(cpu=60)
def test_take(device, draw):
    array, t = draw(tensors(device, draw(dtypes(device))))
    axis = draw(st.sampled_from([*range(-array.ndim, array.ndim), None]))
    index = np.asarray(
        positions(draw, array.size if axis is None else array.shape[axis], draw(shapes(0, 2)))
    )
    assert_matches(ng.take(t, in_any_form(draw, index, device), axis=axis), array.take(index, axis))


COMBINE = {"sum": np.add, "max": np.maximum, "min": np.minimum, None: lambda old, new: new}


@examples(cpu=120, vulkan=8)
def test_along_an_axis(device, draw):
    reduce, dtype = draw(st.sampled_from(list(COMBINE))), draw(dtypes(device))
    assume(dtype != "complex64" or reduce in ("sum", None))
    array, t = draw(tensors(device, dtype, draw(shapes(1, 3))))
    axis = draw(st.integers(0, array.ndim - 1))
    shape = [draw(st.sampled_from([n, 1])) for n in array.shape]
    shape[axis] = draw(st.sampled_from([4, 1, 21, 0]))
    index = positions(draw, array.shape[axis], shape)
    given, picked = in_any_form(draw, index, device), np.take_along_axis(array, index, axis)
    assert_matches(ng.take_along_axis(t, given, axis=axis), picked)

    new, tensor = draw(tensors(device, dtype, picked.shape))
    expected = array.astype("float32" if dtype == "float16" else dtype)
    for at in np.ndindex(new.shape):
        place = (*at[:axis], np.broadcast_to(index, new.shape)[at], *at[axis + 1 :])
        expected[place] = COMBINE[reduce](expected[place], new[at])
    result = ng.scatter_along_axis(t, given, tensor, axis=axis, reduce=reduce)
    assert_matches(result, expected, dtype, atol=1e-5)
    assert_matches(t, array)


@pytest.mark.parametrize(("rows", "width", "bins"), [(30001, 1, 3), (1500, 20, 300), (70, 2, 500)])
def test_crowded_rows(device, rows, width, bins):
    random = np.random.default_rng(0)
    array = random.integers(-9, 9, (rows, width)).astype(np.float32)
    ids = np.minimum(random.geometric(3 / (min(bins, rows) + 1), rows) - 1, bins - 1)
    t, sums, last = (
        ng.asarray(array, device=device),
        np.zeros((bins, width)),
        np.zeros((bins, width)),
    )
    for i, row in zip(ids, array, strict=True):
        sums[i] += row
        last[i] = row
    assert_matches(ng.segment_sum(t, ids, bins), sums, "float32", 0, 0)
    assert_matches(ng.scatter(ng.zeros((bins, width), device=device), ids, t), last, "float32")


@pytest.mark.one_tier
def test_batches_and_rows_of_positions(device):
    random = np.random.default_rng(0)
    array = random.normal(size=(2, 3, 5, 4)).astype(np.float32)
    t, index = ng.asarray(array, device=device), random.permutation(5)[:4].reshape(2, 1, 2)
    picked = np.stack([array[b][:, index[b]] for b in range(2)])
    assert_matches(ng.gather(t, index, axis=2, batch_dims=1), picked)
    cleared = ng.scatter(t, index, -picked, axis=2, batch_dims=1, reduce="sum")
    assert_matches(cleared, np.where(np.isin(array, picked), np.float32(0), array))

    rows = np.array([[1, -1], [0, 2], [-1, 2]])
    assert_matches(ng.gather_nd(t, ng.asarray(rows, device=device)), array[tuple(rows.T)])
    sums = np.zeros_like(array)
    np.add.at(sums, tuple(rows.T), array[0])
    assert_matches(ng.scatter_nd(rows, t[0], array.shape), sums)


@pytest.mark.one_tier
@examples(cpu=30, vulkan=2)
def test_counting_and_repeating(device, draw):
    ids, t = draw(tensors(device, "uint8", draw(shapes(1, 1))))
    weights, w = draw(tensors(device, "float32", ids.shape))
    least = draw(st.integers(0, 9))
    assert_matches(ng.bincount(t, minlength=least), np.bincount(ids, minlength=least))
    assert_matches(ng.bincount(t, w), np.bincount(ids, weights), "float32", atol=1e-5)
    assert_matches(ng.one_hot(t, 20), np.eye(20, dtype=np.float32)[ids])

    array, x = draw(tensors(device, draw(dtypes(device)), (2, len(ids))))
    assert_matches(ng.repeat(x, in_any_form(draw, ids, device), axis=1), array.repeat(ids, 1))
    assert_matches(ng.repeat(x, least), array.repeat(least))


ROWS, COLUMNS = [2, 0, 2, -1], [1, 1, 1, 0]
MASK = np.arange(12).reshape(4, 3) % 5 < 2


def assigned(x, key, value):
    y = x * 1
    y[key] = value
    return y * y


def along(reduce):
    index = np.array([[0, 3, 1], [0, 1, 1], [2, 1, 1], [0, 3, 0]])
    name = {"sum": "sum", "max": "amax", "min": "amin"}[reduce]
    return (
        lambda x, v: ng.scatter_along_axis(x, index, v, axis=0, reduce=reduce),
        lambda torch, x, v: x.scatter_reduce(0, torch.tensor(index), v, name),
    )


def both(function):
    return function, lambda torch, *inputs: function(*inputs)


GRADIENTS = {
    "rows": both(lambda x, v: x[ROWS] * v),
    "pairs": both(lambda x, v: x[ROWS, COLUMNS] * v.T[COLUMNS, ROWS]),
    "mask": both(lambda x, v: x[MASK] * v[MASK]),
    "assigned": both(lambda x, v: assigned(x, [3, 1], v[0])),
    "assigned by mask": both(lambda x, v: assigned(x, MASK, v[~MASK][:6])),
    "filled": both(lambda x, v: assigned(x, MASK, v[0, 0])),
    "overwritten": (
        lambda x, v: assigned(x, [1, 2, 1, 1], v),
        lambda torch, x, v: assigned(x, [2, 1], v[[1, 3]]),
    ),
    "repeat": (
        lambda x, v: ng.repeat(x * v, [2, 0, 1], axis=1),
        lambda torch, x, v: (x * v).repeat_interleave(torch.tensor([2, 0, 1]), 1),
    ),
    **{reduce: along(reduce) for reduce in ("sum", "max", "min")},
}


@pytest.mark.one_tier
@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients(device, name):
    arrays = np.random.default_rng(0).integers(-2, 3, (2, 4, 3)).astype(np.float32)
    assert_same_gradients(*GRADIENTS[name], list(arrays), device)


def test_gradients_of_assignments_to_parts():
    def function(x, v):
        y = x * 1
        y[1:, 0] = v[0]
        y[:2, [2]] = v[1, :2, None]
        return y * y

    arrays = np.random.default_rng(0).normal(size=(2, 4, 3)).astype(np.float32)
    assert_same_gradients(*both(function), list(arrays), "cpu")


def test_values_and_indices_may_be_the_target():
    t = ng.asarray([3, 2, 1, 0], device="cpu")
    t[t] = t[::-1]
    assert t.numpy().tolist() == [3, 2, 1, 0]
    t[[1, 2, 3]] = t.numpy()[:3]
    assert t.numpy().tolist() == [3, 3, 2, 1]


@pytest.mark.one_tier
@pytest.mark.parametrize("bad", [3, -4, 2**32 + 1])
def test_an_index_out_of_range_writes_nothing(device, bad):
    t = ng.zeros((3, 3), device=device)

    def given(index):
        t[index] = 1

    def computed(index):
        t[[0, 0], index + 0] = 1

    for call in given, ng.compile(given), ng.compile(computed), ng.compile(lambda i: t[i + 0]):
        with pytest.raises(IndexError, match=f"index {bad} is not from -3 to 2"):
            call(ng.asarray([0, bad], dtype=ng.int64, device=device))
    with pytest.raises(IndexError, match=str(bad)):
        given([0, bad])
    assert not t.numpy().any()


@pytest.mark.one_tier
def test_compiled(device):
    def function(x, index):
        y = x[index] + ng.sort(x)[[1]] + ng.bincount(index, length=4)[:2]
        y[y > 5] = 0
        y[ng.argmin(y)[None]] = -1
        return y

    compiled = ng.compile(function)
    for x, index in ([1.0, 4, 2, 3], [0, 3]), ([9.0, 1, 0, 2], [2, 0]):
        inputs = ng.asarray(x, device=device), ng.asarray(index, device=device)
        assert_matches(compiled(*inputs), function(*inputs).numpy())


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: t[[0.5]], TypeError, "integers, not float"),
        (lambda t: t[[0], [0], [0]], IndexError, "too many"),
        (lambda t: t[[True, False, True]], IndexError, r"mask of shape \(3,\)"),
        (lambda t: t[[0, 1], [0, 1, 2]], IndexError, "do not broadcast"),
        (lambda t: t[:0][[0]], IndexError, "empty axis"),
        (lambda t: t[np.uint64([2**64 - 1])], IndexError, str(2**64 - 1)),
        (lambda t: t.__setitem__([0, 1], [1, 2]), ValueError, "broadcast"),
        (lambda t: ng.broadcast_to(t[0], (2, 3)).__setitem__([0], 1), ValueError, "broadcast"),
        (lambda t: ng.take_along_axis(t, [0]), ValueError, "do not fit"),
        (lambda t: ng.gather(t, [[0]], axis=1, batch_dims=1), ValueError, "batch_dims=1"),
        (lambda t: ng.scatter(t, [0], 1, reduce="mean"), ValueError, "'mean'"),
        (lambda t: ng.segment_sum(t, [0, -1], 2), IndexError, "-1 is not from 0 to 1"),
        (lambda t: ng.one_hot([3], 3), IndexError, "3 is not from 0 to 2"),
        (lambda t: ng.repeat(t, [1, -1], axis=0), ValueError, "-1"),
        (ng.compile(lambda t: t[t > 0]), ng.Error, "use ng.where"),
        (ng.compile(lambda t: ng.bincount(t[0].astype(ng.int32))), ng.Error, "length="),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(ng.ones((2, 3), device="cpu"))
