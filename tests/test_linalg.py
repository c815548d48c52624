"""ng.linalg against NumPy, and its gradients against PyTorch."""

import numpy as np
import pytest
from gradients import assert_same_gradients
from hypothesis import strategies as st
from strategies import (
    assert_close,
    assert_matches,
    broadcastable,
    dtypes,
    examples,
    shapes,
    tensors,
)

import nanogpt as ng

pytestmark = pytest.mark.one_tier
INEXACT = ["float32", "complex64"]
VECTOR_ORDERS = [2, 1, np.inf, -np.inf, 0, 3, 0.5, -1, -2]
MATRIX_ORDERS = ["fro", 2, 1, -1, np.inf, -np.inf]


def normal(shape, dtype="float32"):
    parts = np.random.default_rng(0).normal(size=(2, *shape))
    return (parts[0] + 1j * parts[1] if dtype == "complex64" else parts[0]).astype(dtype)


def wide(x):
    return x.astype(np.result_type(x, float))


@examples(cpu=100, vulkan=4)
def test_norms(device, draw):
    dtype = draw(dtypes(device, [*INEXACT, "float16", "int32"]))
    shape, keepdims = draw(shapes(1, min_side=1)), draw(st.booleans())
    axis = tuple(draw(st.permutations(range(-len(shape), 0)))[: draw(st.integers(1, 2))])
    order = draw(st.sampled_from([*(MATRIX_ORDERS if len(axis) == 2 else VECTOR_ORDERS), None]))
    finite = dtype == "complex64" or (order == 2 and len(axis) == 2)
    array, t = draw(tensors(device, dtype, shape, finite))
    expected = np.linalg.norm(wide(array), order, axis, keepdims)
    found = ng.linalg.norm(t, order, axis, keepdims)
    assert_matches(found, expected, "float16" if dtype == "float16" else "float32")


def test_norms_of_nothing_and_of_zeros():
    for shape in (2, 0, 3), (2, 3, 3):
        x = ng.asarray(np.zeros(shape, np.float32), device="cpu", requires_grad=True)
        norms = [ng.linalg.matrix_norm(x, ord=order) for order in ("fro", 1, 2, np.inf)]
        norms += [ng.linalg.vector_norm(x, axis=(1, 2), ord=order) for order in (0.5, 3, np.inf)]
        assert_matches(ng.stack(norms), np.zeros((7, 2), np.float32))
        ng.sum(ng.stack(norms)).backward()
        assert_matches(x.grad, np.zeros(shape, np.float32))


def test_the_largest_singular_value_among_close_ones():
    q = np.linalg.qr(wide(normal((40, 40))))[0]
    x = np.stack([q * (1e20 * (1 - gap * np.arange(40))) for gap in (0, 1e-6, 1e-4, 1e-2)])
    found = ng.linalg.matrix_norm(ng.asarray(x, dtype=float, device="cpu"), ord=2)
    assert_matches(found, [1e20] * 4, "float32", rtol=2e-6)


@pytest.mark.parametrize("dtype", INEXACT)
@pytest.mark.parametrize(
    ("name", "order"),
    [("vector_norm", p) for p in VECTOR_ORDERS if p] + [("matrix_norm", p) for p in MATRIX_ORDERS],
)
def test_gradients_of_norms(dtype, name, order):
    assert_same_gradients(
        lambda x: getattr(ng.linalg, name)(x, ord=order),
        lambda torch, x: getattr(torch.linalg, name)(x, ord=order),
        [normal((2, 3, 4), dtype)],
        "cpu",
    )


def assert_factors(q, r, array):
    q, r = q.numpy(), r.numpy()
    gram = q.conj().swapaxes(-1, -2) @ q
    np.testing.assert_allclose(gram, np.broadcast_to(np.eye(q.shape[-1]), gram.shape), atol=3e-6)
    np.testing.assert_allclose(wide(q) @ r, array, atol=5e-6 * np.abs(array).max(initial=0))
    assert not np.tril(r, -1).any()


@examples(cpu=50, vulkan=1)
def test_qr(device, draw):
    shape = draw(shapes(2, 3)) if device == "cpu" else (2, 3, 2)
    array, t = draw(tensors(device, draw(st.sampled_from(INEXACT)), shape, finite=True))
    mode = draw(st.sampled_from(["reduced", "complete"]))
    q, r = ng.linalg.qr(t, mode=mode)
    assert (q.shape, r.shape) == tuple(x.shape for x in np.linalg.qr(array, mode))
    assert q.dtype == r.dtype == t.dtype
    assert_factors(q, r, array)


@pytest.mark.parametrize("dtype", INEXACT)
def test_qr_has_the_signs_of_numpy(dtype):
    for array in *(normal(s, dtype) for s in [(2, 7, 7), (9, 4), (3, 5)]), np.eye(3, dtype=dtype):
        found = ng.linalg.qr(ng.asarray(array, device="cpu"), mode="complete")
        for t, expected in zip(found, np.linalg.qr(wide(array), "complete"), strict=True):
            assert_close(t, expected)


def test_qr_of_hard_matrices():
    thin, hilbert = normal((30, 2)), 1 / (np.arange(30) + np.arange(1, 31)[:, None])
    square = normal((30, 30))
    for x in thin @ thin.T, hilbert, square * 0 + 1, square * 0, square * 1e30, square * 1e-28:
        assert_factors(*ng.linalg.qr(ng.asarray(x, dtype=float, device="cpu")), x)
    square[3, 4] = np.nan
    assert np.isnan(ng.linalg.qr(ng.asarray(square, device="cpu")).R[-1, -1].item())


@pytest.mark.parametrize("dtype", INEXACT)
@pytest.mark.parametrize("shape", [(2, 5, 3), (4, 4), (3, 5)])
@pytest.mark.parametrize("part", [0, 1])
def test_qr_gradients(dtype, shape, part):
    for array in normal(shape, dtype), np.triu(normal(shape, dtype)):
        assert_same_gradients(
            lambda x: ng.linalg.qr(x)[part],
            lambda torch, x: torch.linalg.qr(x)[part],
            [array],
            "cpu",
        )


def test_qr_is_compiled(device):
    step = ng.compile(ng.linalg.qr)
    for array in normal((2, 3, 2)):
        assert_factors(*step(ng.asarray(array, device=device)), array)


@examples(cpu=40, vulkan=2)
def test_diagonals(device, draw):
    array, t = draw(tensors(device, draw(dtypes(device, ["int64", *INEXACT])), draw(shapes(2))))
    offset = draw(st.integers(-6, 6))
    assert_matches(ng.linalg.diagonal(t, offset=offset), np.diagonal(array, offset, -2, -1))
    assert_matches(ng.linalg.trace(t, offset=offset), np.trace(array, offset, -2, -1), atol=1e-5)


@examples(cpu=20, vulkan=1)
def test_cross_outer_and_powers(device, draw):
    batch, n = draw(shapes(max_dims=2)), draw(st.integers(0, 11))
    a, x = draw(tensors(device, "int64", (*batch, 3, 3)))
    b, y = draw(tensors(device, "int64", (*draw(broadcastable(batch)), 3, 1)))
    assert_matches(ng.linalg.cross(x, y, axis=-2), np.cross(a, b, axis=-2))
    assert_matches(ng.linalg.outer(x.reshape(-1), y.reshape(-1)), np.outer(a, b))
    assert_matches(ng.linalg.matrix_power(x, n), np.linalg.matrix_power(a, n))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: ng.linalg.qr(t[0]), r"matrix .* \(3,\)"),
        (lambda t: ng.linalg.qr(t, mode="r"), "'r'"),
        (lambda t: ng.linalg.norm(t[None], 1), "over 3 axes"),
        (lambda t: ng.linalg.cross(t, t, axis=0), "size 3"),
        (lambda t: ng.linalg.outer(t, t), "two vectors"),
        (lambda t: ng.linalg.matrix_power(t, 2), "square"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(ng.zeros((2, 3), device="cpu"))
