"""Creation, types and manipulation against NumPy, and their gradients against PyTorch."""

import itertools

import numpy as np
import pytest
from gradients import assert_same_gradients
from hypothesis import strategies as st
from strategies import DTYPES, assert_matches, dtypes, examples, shapes, tensors

import nanogpt as ng

pytestmark = pytest.mark.one_tier
MODES = ["constant", "edge", "reflect", "symmetric"]


def axes(ndim):
    """Distinct ones, counted from either end."""
    every = st.integers(-ndim, ndim - 1) if ndim else st.nothing()
    return st.lists(every, max_size=ndim, unique_by=lambda a: a % ndim).map(tuple)


def moveaxis(draw, shape):
    source = draw(axes(len(shape)))
    destination = tuple(draw(st.permutations(range(len(shape))))[: len(source)])
    return lambda xp, x: xp.moveaxis(x, source, destination)


def expand_and_squeeze(draw, shape):
    places = draw(axes(len(shape) + 2))[:2]
    places = places if len(places) == 2 else 0
    return lambda xp, x: xp.squeeze(xp.expand_dims(x, axis=places)[None], axis=0)


def flip(draw, shape):
    axis = draw(st.none() | axes(len(shape)))
    return lambda xp, x: xp.flip(x, axis=axis)


def roll(draw, shape):
    axis = draw(st.none() | axes(len(shape))) or None
    shifts = st.integers(-25, 25)
    shift = draw(shifts | st.tuples(*[shifts] * len(axis or [0])))
    return lambda xp, x: xp.roll(x, shift, axis=axis)


def tile(draw, shape):
    counts = tuple(draw(st.lists(st.sampled_from([2, 1, 3, 0]), max_size=5)))
    return lambda xp, x: xp.tile(x, counts)


def stack(draw, shape):
    axis = draw(st.integers(-len(shape) - 1, len(shape)))
    return lambda xp, x: xp.stack([x, xp.flip(x), x], axis=axis)


def split_and_concat(draw, shape):
    axis = draw(st.integers(-len(shape) - 1, len(shape)))
    cuts, along = (
        draw(st.lists(st.integers(-5, 9), max_size=3)),
        draw(st.sampled_from([axis, None])),
    )
    return lambda xp, x: getattr(xp, "concat" if xp is ng else "concatenate")(
        xp.split(x[None], cuts, axis=axis)[::-1], axis=along
    )


def pad(draw, shape):
    mode = draw(st.sampled_from(MODES if all(shape) else MODES[:1]))
    width = st.sampled_from([1, 0, 2, 3, 11])
    pairs = st.tuples(width, width)
    widths = draw(st.tuples(*[pairs] * (len(shape) + 1)) | pairs | width)
    if mode == "constant":
        options = {"constant_values": draw(st.sampled_from([0, (1, 2)]))}
        return lambda xp, x: xp.pad(x[None], widths, mode, **options)
    return lambda xp, x: xp.pad(x[None], widths, mode)


def triangles(draw, shape):
    name, k = draw(st.sampled_from(["tril", "triu"])), draw(st.integers(-6, 6))
    return lambda xp, x: getattr(xp, name)(x[(None,) * (2 - x.ndim) + (...,)], k=k)


ARRANGEMENTS = (
    moveaxis,
    expand_and_squeeze,
    flip,
    roll,
    tile,
    stack,
    split_and_concat,
    pad,
    triangles,
)


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
@examples(cpu=40, vulkan=3)
def test_any_layout_and_type(device, draw, arrangement):
    array, t = draw(tensors(device, draw(dtypes(device)), draw(shapes(max_dims=3))))
    function = arrangement(draw, array.shape)
    assert_matches(function(ng, t), function(np, array), rtol=0, atol=0)


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
@examples(cpu=12, vulkan=1)
def test_gradients(device, draw, arrangement):
    """NumPy tells where each element goes, and PyTorch differentiates that."""
    shape = draw(shapes(max_dims=3)) if device == "cpu" else (3, 4)
    array, _ = draw(tensors("cpu", "float32", shape, finite=True))
    function = arrangement(draw, shape)
    places = np.array(function(np, np.arange(3, array.size + 3).reshape(shape)))
    assert_same_gradients(
        lambda x: function(ng, x),
        lambda torch, x: torch.cat([torch.arange(3), x.reshape(-1)])[torch.tensor(places)],
        [array],
        device,
    )


@pytest.mark.parametrize("mode", MODES)
def test_padding_is_compiled(device, mode):
    step = ng.compile(lambda x: ng.pad(x * 2, 2, mode) + 1)
    for array in np.arange(24, dtype=np.float32).reshape(2, 3, 4):
        assert_matches(step(ng.asarray(array, device=device)), np.pad(array * 2, 2, mode) + 1)


def test_creation(device):
    on = {"device": device}
    like = ng.asarray([[1, 2, 3]], dtype=ng.uint8, **on)
    for name in "zeros", "ones":
        assert_matches(getattr(ng, name)((2, 0), **on), np.zeros((2, 0)), "float32")
        assert_matches(getattr(ng, f"{name}_like")(like), getattr(np, name)((1, 3), np.uint8))
    for value, dtype in (True, "bool"), (2**40, "int64"), (0.5, "float32"), (1j, "complex64"):
        assert_matches(ng.full(2, value, **on), [value] * 2, dtype)
    assert_matches(ng.full_like(like, np.int64(7)), [[7] * 3], "uint8")
    assert_matches(ng.full((2, 3), like), [[1, 2, 3]] * 2, "uint8")
    blank = ng.empty_like(like, dtype=ng.int32)
    assert (blank.shape, blank.dtype, blank.device) == ((1, 3), ng.int32, device)
    assert ng.empty(3, **on).dtype == ng.float32
    for rows, columns, k in itertools.product([0, 1, 4], [1, 3], range(-5, 5)):
        assert_matches(ng.eye(rows, columns, k=k, **on), np.eye(rows, columns, k), "float32")
    assert_matches(ng.linspace(0, 1, 7, **on), np.linspace(0, 1, 7), "float32", rtol=0, atol=0)
    assert_matches(ng.linspace(0, 2j, 2, endpoint=False, **on), [0, 1j], "complex64")
    assert_matches(ng.linspace(-1, 1, 4, dtype=int, **on), np.linspace(-1, 1, 4, dtype=np.int64))
    assert_matches(ng.tril(ng.ones((1, 5000), **on), k=4500), np.tri(1, 5000, 4500), "float32")


@pytest.mark.parametrize("indexing", ["xy", "ij"])
@pytest.mark.parametrize("count", range(4))
def test_meshgrid(indexing, count):
    arrays = [np.arange(n + 2, dtype=np.int32) for n in range(count)]
    grids = ng.meshgrid(*(ng.asarray(x, device="cpu") for x in arrays), indexing=indexing)
    for grid, expected in zip(grids, np.meshgrid(*arrays, indexing=indexing), strict=True):
        assert_matches(grid, expected)


def test_views_and_copies():
    array = np.arange(6, dtype=np.float32).reshape(2, 3)
    t = ng.asarray(array, device="cpu")
    views = [ng.reshape(t, -1, copy=False), ng.astype(t, float, copy=False), ng.from_dlpack(array)]
    views += [ng.matrix_transpose(t), *ng.unstack(t, axis=1), *ng.split(t, 2), ng.squeeze(t)]
    views += ng.broadcast_arrays(t, t[:, None])
    copies = [ng.reshape(t, -1, copy=True), ng.astype(t, float), ng.from_dlpack(array, copy=True)]
    copies += [ng.tile(t, 1), ng.roll(t, 0), ng.pad(t, 0), ng.concat([t])]
    assert all(np.shares_memory(x.numpy(), array) for x in views)
    assert not any(np.shares_memory(x.numpy(), array) for x in copies)
    assert_matches(ng.stack(ng.unstack(t, axis=-1)), array.T)
    assert ng.broadcast_shapes((2, 1), 3, ()) == (2, 3)


def test_types_are_those_of_arithmetic():
    samples = [ng.ones(1, dtype=name, device="cpu") for name in [*DTYPES, "bfloat16"]]
    for a, b in itertools.product(samples, [*samples, True, 1, 1.0, 1j, np.float64(1)]):
        assert ng.result_type(b, a.dtype) == (a * b).dtype
    assert ng.can_cast(ng.uint8, ng.int32) and not ng.can_cast(samples[0], ng.float16)
    assert (ng.finfo(ng.bfloat16).eps, ng.finfo(ng.bfloat16).max) == (2**-7, 255 * 2**120)
    for name in "float32", "float16", "complex64":
        ours, theirs = ng.finfo(name), np.finfo(name)
        for field in "eps", "max", "min", "smallest_normal":
            assert getattr(ours, field) == getattr(theirs, field)
    assert (ng.finfo(ng.complex64).bits, ng.iinfo(ng.int32).min) == (32, -(2**31))
    assert ng.isdtype(ng.bfloat16, "real floating") and ng.isdtype(ng.bool, ("numeric", ng.bool))
    assert not ng.isdtype(ng.uint8, "signed integer")
    info = ng.__array_namespace_info__()
    assert list(info.dtypes(kind="integral")) == ["int32", "int64", "uint8"]
    assert info.default_dtypes()["indexing"] == ng.int64
    assert info.default_device() == ng.zeros(1).device in info.devices()
    most = info.capabilities()["max dimensions"]
    with pytest.raises(ValueError, match=f"at most {most} axes"):
        ng.zeros([1] * most, device="cpu")[None]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: ng.reshape(t.T, -1, copy=False), ValueError, "needs a copy"),
        (lambda t: ng.moveaxis(t, (0, -2), (0, 1)), ValueError, "twice"),
        (lambda t: ng.expand_dims(t, axis=3), IndexError, r"axis=3 .* \(2, 3\)"),
        (lambda t: ng.squeeze(t, 0), ValueError, "size 1"),
        (lambda t: ng.concat([]), ValueError, "at least one"),
        (lambda t: ng.concat([t, t], axis=2), ValueError, "axis=2"),
        (lambda t: ng.stack([t, t.T]), ValueError, r"\(2, 3\) and \(3, 2\)"),
        (lambda t: ng.split(t, 2, axis=1), ValueError, "no 2 equal parts"),
        (lambda t: ng.tile(t, -1), ValueError, "not -1"),
        (lambda t: ng.roll(t, (1, 2, 3), axis=(0, 1)), ValueError, "does not fit"),
        (lambda t: ng.pad(t, -1), ValueError, "at least 0"),
        (lambda t: ng.pad(t, (1, 2, 3)), ValueError, "no pair"),
        (lambda t: ng.pad(t, 1, "mirror"), ValueError, "'mirror'"),
        (lambda t: ng.pad(t[:0], 1, "edge"), ValueError, "empty axis 0"),
        (lambda t: ng.pad(t, 1, constant_values=t[0, 0]), TypeError, "plain numbers"),
        (lambda t: ng.linspace(0, t[0, 0], 3), TypeError, "plain numbers"),
        (lambda t: ng.tril(t[0]), ValueError, r"matrix .* \(3,\)"),
        (lambda t: ng.full_like(t, 1j), TypeError, "imaginary"),
        (lambda t: ng.zeros_like([1]), TypeError, "not list"),
        (lambda t: ng.finfo(ng.int32), ValueError, "int32"),
        (lambda t: ng.isdtype(t.dtype, "real"), ValueError, "real floating"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(ng.zeros((2, 3), device="cpu"))
