"""Products of tensors of every type against NumPy, and their gradients against PyTorch."""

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
    values,
)

import nanogpt as ng

pytestmark = pytest.mark.one_tier
INEXACT = st.sampled_from(["float32", "complex64"])


def assert_product(ours, theirs, pairs):
    """NumPy's floats are in double precision, and its integers wrap as ours do."""
    arrays, given = zip(*pairs, strict=True)
    found, dtype = ours(*given), ng.result_type(*given)
    wide = np.result_type(dtype, float) if dtype.kind in "fc" else dtype
    expected = np.asarray(theirs(*(x.astype(wide) for x in arrays)))
    if dtype.kind not in "fc":
        assert_matches(found, expected)
    else:
        assert found.dtype == dtype
        assert_close(found, expected, 4e-3 if dtype == np.float16 else 1e-5)


@st.composite
def matmul_shapes(draw):
    batch, (m, k, n) = draw(shapes(max_dims=2)), draw(shapes(3, 3))
    left = draw(st.sampled_from([(*batch, m, k), (m, k), (k,)]))
    return left, draw(st.sampled_from([(*draw(broadcastable(batch)), k, n), (k,)]))


@examples(cpu=120, vulkan=5)
def test_matmul(device, draw):
    names = draw(st.lists(dtypes(device), min_size=1, max_size=2)) * 2
    sizes = draw(matmul_shapes())
    pairs = [draw(tensors(device, names[i], sizes[i], "complex64" in names)) for i in range(2)]
    assert_product(lambda a, b: a @ b, np.matmul, pairs)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64"])
@pytest.mark.parametrize("shape", [(48, 300, 50), (40, 900, 41)])
def test_integer_products_are_exact(device, dtype, shape):
    (m, k, n), limits, rng = shape, np.iinfo(dtype), np.random.default_rng(0)
    a, b = (rng.integers(limits.min, limits.max, size, dtype) for size in ((m, k), (k, n)))
    a[0] = b[:, 0] = ~np.zeros(k, dtype)  # the largest sum of bytes
    assert_matches(ng.matmul(ng.asarray(a, device=device), b), a @ b)


@examples(cpu=30, vulkan=1)
def test_matmul_gradients(device, draw):
    arrays = [draw(values(draw(INEXACT), size, finite=True)) for size in draw(matmul_shapes())]

    def theirs(torch, a, b):
        return a.to(torch.result_type(a, b)) @ b.to(torch.result_type(a, b))

    assert_same_gradients(ng.matmul, theirs, arrays, device)


@examples(cpu=40, vulkan=2)
def test_tensordot_and_vecdot(device, draw):
    dtype, shape = draw(dtypes(device)), draw(shapes(1, 3))
    summed = draw(st.permutations(range(len(shape))))[: draw(st.integers(0, 3))]
    other = (*(shape[a] for a in summed), *draw(shapes(max_dims=2)))
    pairs = [draw(tensors(device, dtype, size, finite=True)) for size in (shape, other)]
    axes = summed, list(range(len(summed)))
    axes = len(summed) if summed == list(range(len(shape)))[-len(summed) :] else axes
    assert_product(
        lambda a, b: ng.tensordot(a, b, axes=axes), lambda a, b: np.tensordot(a, b, axes), pairs
    )
    axis = draw(st.integers(-len(shape), -1))
    pairs[1] = draw(tensors(device, dtype, shape[axis:], finite=True))
    assert_product(
        lambda a, b: ng.vecdot(a, b, axis=axis),
        lambda a, b: np.sum(a.conj() * b if dtype == "complex64" else a * b, axis, a.dtype),
        pairs,
    )


@st.composite
def summations(draw):
    """Subscripts, and the shapes of their operands."""
    sizes = {label: draw(st.sampled_from([3, 2, 4, 1, 5, 0])) for label in "ijkZ"}
    batch, terms, all_shapes = draw(shapes(max_dims=2)), [], []
    for _ in range(draw(st.sampled_from([2, 1, 3, 4]))):
        labels = draw(st.text("ijkZ", max_size=3))
        own = {label: draw(st.sampled_from([n, n, n, 1])) for label, n in sizes.items()}
        shape = [own[label] for label in labels]
        if draw(st.booleans()):
            at = draw(st.integers(0, len(labels)))
            labels, shape[at:at] = f"{labels[:at]}...{labels[at:]}", draw(broadcastable(batch))
        terms.append(labels)
        all_shapes.append(tuple(shape))
    subscripts = ",".join(terms)
    if draw(st.integers(0, 3)):
        kept = [label for label in sizes if label in subscripts and draw(st.booleans())]
        subscripts += " -> " + "".join(draw(st.permutations([*kept, "..."])))
    return subscripts, all_shapes


@examples(cpu=150, vulkan=4)
def test_einsum(device, draw):
    dtype, (subscripts, sizes) = draw(dtypes(device)), draw(summations())
    pairs = [draw(tensors(device, dtype, size, finite=True)) for size in sizes]
    assert_product(
        lambda *x: ng.einsum(subscripts, *x), lambda *x: np.einsum(subscripts, *x), pairs
    )


@examples(cpu=40, vulkan=1)
def test_einsum_gradients(device, draw):
    dtype, (subscripts, sizes) = draw(INEXACT), draw(summations())
    assert_same_gradients(
        lambda *x: ng.einsum(subscripts, *x),
        lambda torch, *x: torch.einsum(subscripts, *x),
        [np.asarray(draw(values(dtype, size, finite=True)) / 4, dtype) for size in sizes],
        device,
    )


def test_einsum_avoids_large_intermediate_results():
    tall = ng.ones((100_000, 2), device="cpu")  # its outer product would not fit a tensor
    assert ng.einsum("ia,ja,jb,ib", tall, tall, tall, tall).item() == pytest.approx(4e10)


def test_products_are_compiled(device):
    step = ng.compile(lambda x: ng.einsum("ij,kj,kk->i", x, x, x))
    for dtype in "int32", "complex64":
        for x in np.arange(18).astype(dtype).reshape(2, 3, 3):
            assert_matches(step(ng.asarray(x, device=device)), np.einsum("ij,kj,kk->i", x, x, x))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: t @ t, r"\(2, 3\) and \(2, 3\)"),
        (lambda t: ng.tensordot(t, t, axes=1), "do not fit"),
        (lambda t: ng.vecdot(t, t[:, :1]), "lengths 3 and 1"),
        (lambda t: ng.einsum("ij,jk", t, t), "do not agree"),
        (lambda t: ng.einsum("ii", t), "differ in size"),
        (lambda t: ng.einsum("ij,jk", t), "2 operands, not 1"),
        (lambda t: ng.einsum("ijk...", t), "2 axes"),
        (lambda t: ng.einsum("i.j", t), "must be letters"),
        (lambda t: ng.einsum("ij->ii", t), "distinct labels"),
        (lambda t: ng.einsum("ij->k", t), "distinct labels"),
        (lambda t: ng.einsum("...j->j", t), "needs a '...'"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(ng.zeros((2, 3), dtype=ng.int32, device="cpu"))
