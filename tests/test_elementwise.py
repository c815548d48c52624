"""Functions of each element against NumPy, and their gradients against PyTorch."""

import operator

import numpy as np
import pytest
from hypothesis import strategies as st
from strategies import (
    DTYPES,
    FLOATS,
    INTEGERS,
    assert_matches,
    broadcastable,
    dtypes,
    examples,
    holds,
    shapes,
    tensors,
)

import nanogpt as ng

REAL = [*FLOATS, *INTEGERS]
WHOLE = [*INTEGERS, "bool"]
COMPLEX = "exp log log2 log10 sqrt sin cos tan sinh cosh tanh reciprocal divide"
TAKES = {  # the types that each function is tested in
    name: types
    for names, types in [
        (COMPLEX, [*FLOATS, "complex64"]),
        ("expm1 log1p asin acos atan asinh acosh atanh atan2 hypot logaddexp", FLOATS),
        ("copysign signbit", FLOATS),
        ("nextafter", ["float32"]),
        ("abs negative positive square sign round subtract", [*REAL, "complex64"]),
        ("real imag conj", ["float32", "complex64"]),
        ("add multiply equal not_equal isnan isinf isfinite", DTYPES),
        ("logical_and logical_or logical_xor logical_not", DTYPES),
        ("less less_equal greater greater_equal maximum minimum", [*REAL, "bool"]),
        ("floor ceil trunc floor_divide remainder", REAL),
        ("pow", [*FLOATS, "uint8", "complex64"]),
        ("bitwise_and bitwise_or bitwise_xor bitwise_invert", WHOLE),
        ("bitwise_left_shift bitwise_right_shift", INTEGERS),
    ]
    for name in names.split()
}
SIZES = [0, 1e-30, 1e-8, 1e-3, 0.29, 0.36, 0.5, 0.999, 1, 1.001, 1.5, 2, 2.5, 3, 7, 10, 16, 20.5]
SIZES += [88, 89, 1000, 12345.678, 2**22 + 0.5, 2**24, 1e10, 1e20, 3e38, np.inf]
EDGES = {
    "float32": np.array([*SIZES, *np.negative(np.array(SIZES, float)), np.nan], np.float32),
    "int32": np.array([0, 1, -1, 2, -3, 7, 31, 32, 33, 2**24 + 1, 2**31 - 1, -(2**31)], np.int32),
    "int64": np.array([0, 1, -1, -3, 7, 32, 63, 64, 2**32, 5 - 2**40, 2**63 - 1, -(2**63)]),
    "uint8": np.array([0, 1, 2, 7, 8, 127, 128, 255], np.uint8),
}


def reference(name, *arrays):
    """Floats are computed in double precision."""
    function = getattr(np, name)
    own = np.asarray(function(*arrays))
    dtype = arrays[0].dtype if name in ("floor", "ceil", "trunc", "round") else own.dtype
    if own.dtype.kind not in "fc" or name == "nextafter" or dtype.kind not in "fc":
        return arrays[0] if dtype != own.dtype else own
    wide = [x.astype(np.result_type(x, float)) for x in arrays]
    return np.asarray(function(*wide)).astype(dtype)


def arity(name):
    return getattr(getattr(np, name), "nin", 1)


@pytest.mark.one_tier
@pytest.mark.parametrize("name", TAKES)
@examples(cpu=12, vulkan=2)
def test_any_layout_and_type(device, draw, name):
    dtype, shape = draw(dtypes(device, TAKES[name])), draw(shapes())
    sizes = [shape, draw(broadcastable(shape))][: arity(name)]
    pairs = [draw(tensors(device, dtype, size, finite=dtype == "complex64")) for size in sizes]
    arrays, ours = zip(*(pairs[::-1] if draw(st.booleans()) else pairs), strict=True)
    expected = reference(name, *arrays)
    if dtype == "complex64" and not np.isfinite(expected).all():
        assert (np.isfinite(getattr(ng, name)(*ours)) == np.isfinite(expected)).all()
    else:
        assert_matches(getattr(ng, name)(*ours), expected, rtol=2e-5)


@pytest.mark.parametrize("name", TAKES)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_extreme_values(device, name):
    for dtype in [d for d in EDGES if d in TAKES[name]][: None if device == "cpu" else 3]:
        arrays = [np.ravel(x) for x in np.meshgrid(*[EDGES[dtype]] * arity(name))]
        found = getattr(ng, name)(*(ng.asarray(x, device=device) for x in arrays))
        expected = reference(name, *arrays)
        rtol = 1e-5 if name in ("exp", "expm1", "sinh", "cosh", "pow") else 1e-6
        atol = 1e-7 if name in ("sin", "cos", "logaddexp") else 2e-38  # subnormals count as 0
        assert_matches(found, expected, rtol=rtol, atol=atol)


def test_results_that_can_be_exact_are(device):
    n = np.arange(1, 16, dtype=np.float32)
    t = ng.asarray(n, device=device)
    np.testing.assert_array_equal(2**t, 2**n)
    np.testing.assert_array_equal(ng.pow(-3, t), (-3.0) ** n)
    np.testing.assert_array_equal(ng.log2(2**t), n)
    np.testing.assert_array_equal(ng.log10(10**t), n)
    np.testing.assert_array_equal(t[:, None] / t, n[:, None] / n)
    whole = ng.asarray([-3, -1, 0, 1, 3], device=device)
    np.testing.assert_array_equal(whole**39, np.array([-3, -1, 0, 1, 3]) ** 39)


@pytest.mark.parametrize("source", [*EDGES, "bool", "float16"])
def test_casts(device, source):
    if not holds(device, source):
        pytest.skip("no 16-bit types")
    array = np.array([0, 1, 2.75, 100, 255, -0.5])
    array = EDGES[source] if "int" in source else array.astype(source)
    for target in DTYPES:
        if holds(device, target):
            with np.errstate(over="ignore"):
                assert_matches(
                    ng.asarray(array, device=device).astype(target),
                    array.astype(target),
                    rtol=0,
                    atol=0,
                )


def test_floats_saturate_as_integers(device):
    t = ng.asarray([np.nan, np.inf, -np.inf, 3e9, -1e30, -7.9], device=device)
    assert t.astype("int32").tolist() == [0, 2**31 - 1, -(2**31), 2**31 - 1, -(2**31), -7]
    assert t.astype("int64").tolist() == [0, 2**63 - 1, -(2**63), 3 * 10**9, -(2**63), -7]


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        ("float16", "bfloat16", "float32"),
        ("float16", "int64", "float16"),
        ("uint8", "int32", "int32"),
        ("int32", "int64", "int64"),
        ("bool", "uint8", "uint8"),
        ("float32", "complex64", "complex64"),
        ("uint8", 2, "uint8"),
        ("bool", 2, "int64"),
        ("int32", 0.5, "float32"),
        ("float16", np.float64(0.5), "float16"),
        ("float32", 1j, "complex64"),
        ("float32", 10**30, "float32"),
    ],
)
def test_promotion(left, right, expected):
    a = ng.ones(2, dtype=left, device="cpu")
    b = ng.ones(2, dtype=right, device="cpu") if isinstance(right, str) else right
    assert (a + b).dtype == (b * a).dtype == expected
    np.testing.assert_allclose(a + b, 1 + (1 if isinstance(right, str) else right * 1.0), rtol=1e-6)


def test_numbers_beside_tensors():
    pixels = ng.asarray(np.array([0, 200], np.uint8), device="cpu")
    assert (pixels + 100).tolist() == [100, 44]
    assert (pixels / 200).tolist() == [0, 1]
    assert (pixels < 300).tolist() == (pixels > -1).tolist() == [True, True]
    assert ng.asarray(0.1, dtype="float16", device="cpu") == 0.1
    assert (ng.asarray([2**60], device="cpu") + 1).item() == 2**60 + 1
    assert (pixels == "text") is False
    assert ((pixels > 0) ** 2).tolist() == [0, 1]
    assert (pixels < 2**70).tolist() == [True, True]
    assert (pixels / 2**70).tolist() == [0, 200 / 2**70]
    assert ng.full((), 2**70, dtype="float32", device="cpu").item() == 2**70
    with pytest.raises(ValueError, match="does not fit int64"):
        pixels.astype("int64") * 2**63
    with pytest.raises(ValueError, match="300 does not fit uint8"):
        pixels + 300
    with pytest.raises(ValueError, match="no power -1"):
        pixels**-1
    with pytest.raises(TypeError, match="bitwise_and is not defined for float32"):
        (pixels / 2) & 1
    with pytest.raises(TypeError, match=r"dtype=ng\.float32"):
        pixels * np.ones(2)


OPERATORS = "add sub mul floordiv mod pow and_ or_ xor lshift rshift lt le eq ne gt ge"


@pytest.mark.parametrize("name", OPERATORS.split())
def test_operators_from_either_side_and_in_place(name):
    a, b = np.array([5, 2, 3], np.int32), np.array([2, 2, 4], np.int32)
    x, y, function = (
        ng.asarray(a.copy(), device="cpu"),
        ng.asarray(b, device="cpu"),
        getattr(operator, name),
    )
    for left, right in (x, y), (a, y), (x, b):
        assert_matches(function(left, right), function(a, b))
    assert_matches(function(3, y), function(3, b))
    if in_place := getattr(operator, f"i{name.rstrip('_')}", None):
        assert in_place(x, y) is x
        assert_matches(x, function(a, b))


def test_in_place_with_overlap(device):
    t = ng.asarray(np.arange(5000, dtype=np.float32), device=device)
    t += t[::-1]
    assert set(t.tolist()) == {4999}
    whole = t.astype("int32")
    with pytest.raises(TypeError, match="int32 cannot take float32"):
        whole *= 0.5


@pytest.mark.parametrize("shape", [(16, 16), (33, 70), (3, 2, 64, 19), (2, 100, 36)])
def test_transposed_inputs(device, shape):
    a = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    turned = ng.asarray(a.swapaxes(-1, -2).copy(), device=device).mT
    assert_matches(ng.asarray(a, device=device) + turned, 2 * a)


def test_bytes_leave_their_neighbours_alone(device):
    array = np.arange(63, dtype=np.uint8).reshape(7, 9)
    t = ng.asarray(array.copy(), device=device)
    for x in array, t:
        x[1:6, 1:8:3] += 100
        x[0, :7] = 9
    assert_matches(t, array)


@pytest.mark.one_tier
@examples()
def test_where_and_clip(device, draw):
    dtype, shape = draw(dtypes(device, REAL)), draw(shapes(max_dims=6))
    shape = tuple(min(n, 4) for n in shape)
    mask, condition = draw(tensors(device, "bool", draw(broadcastable(shape))))
    a, x = draw(tensors(device, dtype, shape))
    b, y = draw(tensors(device, dtype, draw(broadcastable(shape))))
    assert_matches(ng.where(condition, x, y), np.where(mask, a, b))
    assert_matches(ng.clip(x, 1, y), np.minimum(np.maximum(a, a.dtype.type(1)), b))


SMOOTH = [
    n for n, types in TAKES.items() if "float32" in types and n not in ("nextafter", "floor_divide")
]
SMOOTH = [n for n in SMOOTH if not n.startswith(("is", "logical", "less", "greater"))]
SMOOTH = [n for n in SMOOTH if n not in ("equal", "not_equal", "signbit")]


@pytest.mark.one_tier
@pytest.mark.parametrize("name", [*SMOOTH, "rsqrt", "complex", "clip"])
@examples(cpu=8, vulkan=1)
def test_gradients(device, draw, name):
    torch = pytest.importorskip("torch")
    types = ["float32", "complex64"] if "complex64" in TAKES.get(name, ()) else ["float32"]
    dtype = draw(st.sampled_from(types[:1] if name == "round" else types[name == "imag" :]))
    shape = draw(shapes()) if device == "cpu" else (4, 8)
    count = {"rsqrt": 1, "complex": 2, "clip": 3}.get(name) or arity(name)
    sizes = [shape, *(draw(broadcastable(shape)) for _ in range(count - 1))]
    arrays = [
        draw(tensors("cpu", dtype, size, finite=True))[0] + 0.013 * (i + 1)
        for i, size in enumerate(sizes)
    ]
    ours = [ng.asarray(np.asarray(x, dtype), device=device, requires_grad=True) for x in arrays]
    theirs = [
        torch.tensor(t.numpy().astype(np.result_type(dtype, float)), requires_grad=True)
        for t in ours
    ]
    y, expected = getattr(ng, name)(*ours), getattr(torch, {"sign": "sgn"}.get(name, name))(*theirs)
    seed, gradient = draw(tensors(device, str(y.dtype), shape, finite=True))
    y.backward(gradient)
    expected.backward(torch.tensor(seed).to(expected.dtype))
    if not expected.isfinite().all():  # outside the function's domain
        keep = expected.isfinite().detach().numpy()
        ours, theirs = ours[:1], theirs[:1]
    else:
        keep = ...
    for t, other in zip(ours, theirs, strict=True):
        wanted = other.grad.numpy(force=True)
        assert (t.grad.shape, t.grad.dtype) == (t.shape, t.dtype)
        scale = np.abs(wanted[keep]).max(initial=1) if t.size < y.size else 1
        np.testing.assert_allclose(t.grad.numpy()[keep], wanted[keep], rtol=2e-4, atol=2e-5 * scale)


def test_ties_share_a_gradient_and_real_inputs_get_its_real_part():
    x = ng.asarray([1.0, 2.0, 3.0], device="cpu", requires_grad=True)
    ng.sum(ng.maximum(x, 2) + ng.abs(x * (3 + 4j)) + ng.where(x > 2, x, 0)).backward()
    np.testing.assert_allclose(x.grad, [5, 5.5, 7], rtol=1e-6)
