"""Random numbers: their distributions, their seeds, and their replay."""

import math
from statistics import NormalDist

import numpy as np
import pytest

import nanogpt as ng

pytestmark = pytest.mark.one_tier
COUNT = 200_001
CPU = {"device": "cpu", "seed": 1}
DRAWS = {
    "uniform": lambda rng, **o: rng.uniform(-1, 3, (3, 1500), **o),
    "normal": lambda rng, **o: rng.normal(1, 2, 7, **o),
    "truncated_normal": lambda rng, **o: rng.truncated_normal(size=8, **o),
    "integers": lambda rng, **o: rng.integers(-5, 1000, 8, **o),
    "permutation": lambda rng, **o: rng.permutation(20, **o),
    "bernoulli": lambda rng, **o: rng.bernoulli(0.3, 64, **o),
    "categorical": lambda rng, device, **o: rng.categorical(ng.zeros(9, device=device), 16, **o),
}


def assert_uniform(fractions):
    """Kolmogorov and Smirnov's test, which chance fails once in 1,000."""
    ordered = np.sort(fractions.ravel())
    assert np.abs(ordered - np.linspace(0, 1, ordered.size)).max() < 1.95 / math.sqrt(ordered.size)


def assert_frequencies(counts, chances):
    expected = np.sum(counts) * np.asarray(chances)
    assert (np.abs(counts - expected) <= 4.5 * np.sqrt(expected)).all()


def tail(z):
    return np.vectorize(math.erfc)(np.asarray(z, float) / math.sqrt(2)) / 2


@pytest.mark.parametrize("name", DRAWS)
def test_a_seed_gives_the_same_on_every_device_and_when_compiled(device, name):
    draw, reference = DRAWS[name], ng.random.default_rng(5)
    expected = [draw(reference, device="cpu").numpy() for _ in range(3)]
    assert not np.array_equal(expected[0], expected[1])
    step = ng.compile(
        lambda: (draw(ng.random, device=device), draw(ng.random, device=device, seed=5))
    )
    for _ in range(2):
        ng.random.seed(5)
        (first, once), second, (third, again) = step(), draw(ng.random, device=device), step()
        for found, i in (first, 0), (second, 1), (third, 2), (once, 0), (again, 0):
            assert found.device == device
            np.testing.assert_allclose(found.numpy(), expected[i], rtol=0, atol=2e-5)


def test_unseeded_streams_differ():
    a, b = (ng.random.default_rng().next_seed("cpu") for _ in range(2))
    assert (a.shape, a.dtype) == ((2,), ng.int32)
    assert a.tolist() != b.tolist()


def test_uniform_numbers_are_independent_within_and_between_draws():
    rng = ng.random.default_rng(0)
    a, b = (rng.uniform(size=COUNT, device="cpu").numpy() for _ in range(2))
    assert_uniform(a)
    for other in b, *(np.roll(a, lag) for lag in (1, 2, 4096)):
        assert_frequencies(np.histogram2d(a, other, 8)[0], 1 / 64)
    assert_uniform(np.array([rng.uniform(device="cpu").item() for _ in range(1000)]))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_rounding_never_reaches_the_upper_end(dtype):
    x = ng.random.uniform(1000, 1024, 2**21, dtype=dtype, **CPU)
    assert x.dtype == dtype
    assert 1000 <= x.numpy().min() < x.numpy().max() < 1024


def test_normal():
    z = (ng.random.normal(3, 0.5, COUNT, **CPU).numpy() - 3) * 2
    assert_uniform(tail(z))
    pairs = tail(z[: COUNT // 2]), tail(z[COUNT // 2 + 1 :])
    assert_frequencies(np.histogram2d(*pairs, 8)[0], 1 / 64)
    loc, scale = (ng.asarray([1.0, 2.0], device="cpu", requires_grad=True) for _ in range(2))
    ng.sum(ng.random.normal(loc, scale, (5, 2), seed=1)).backward()
    assert loc.grad.tolist() == [5, 5]
    np.testing.assert_allclose(
        scale.grad, ng.random.normal(size=(5, 2), **CPU).numpy().sum(0), 1e-5
    )


@pytest.mark.parametrize("ends", [(-2, 2), (0, math.inf), (-math.inf, math.inf), (9, 10), (-7, -6)])
def test_truncated_normal(ends):
    z = ng.random.truncated_normal(size=20_000, lower=ends[0], upper=ends[1], **CPU).numpy()
    assert ends[0] <= z.min() and z.max() <= ends[1]
    assert_uniform((tail(z) - tail(ends[1])) / (tail(ends[0]) - tail(ends[1])))


def test_the_normal_quantiles_are_accurate():
    chances = np.geomspace(1e-37, 0.5, 500).astype(np.float32)
    found = ng.random._tail_start(ng.asarray(chances, device="cpu"))
    np.testing.assert_allclose(
        found, [-NormalDist().inv_cdf(p) for p in chances.tolist()], atol=3e-6
    )


@pytest.mark.parametrize(
    ("low", "high"), [(0, 2**63), (-(2**62), 2**61), (5, 2**33), (0, 3 * 2**29)]
)
def test_wide_ranges_of_integers_have_no_bias(low, high):
    x = ng.random.integers(low, high, 20_000, **CPU).numpy()
    assert low <= int(x.min()) and int(x.max()) < high
    assert_uniform((x - low) / (high - low))
    assert_frequencies(np.bincount(x % 8), 1 / 8)


def test_discrete_distributions():
    small = ng.random.integers(250, 256, COUNT, dtype=ng.uint8, **CPU)
    assert small.dtype == ng.uint8
    assert_frequencies(np.bincount(small.numpy() - 250), 1 / 6)
    p = np.array([0, 0.01, 0.5, 1], np.float32)
    heads = ng.random.bernoulli(p, (COUNT, 4), **CPU).numpy().sum(0)
    assert (np.abs(heads - COUNT * p) <= 4.5 * np.sqrt(COUNT * p * (1 - p))).all()
    logits = np.array([[0, 1, -np.inf, 2], [2**23, 2**23, 2**23 + 1, 0]], np.float32)
    chosen = ng.random.categorical(ng.asarray(logits, device="cpu"), (COUNT, 2), seed=1).numpy()
    for row, column in zip(np.exp(logits - logits.max(1, keepdims=True)), chosen.T, strict=True):
        assert_frequencies(np.bincount(column, minlength=4), row / row.sum())


def test_permutations():
    rng, x = ng.random.default_rng(2), ng.arange(6, device="cpu").reshape(2, 3)
    orders = np.array([rng.permutation(x, axis=1).numpy() for _ in range(600)])
    assert (orders[:, 1] == orders[:, 0] + 3).all() and (np.sort(orders) == x.numpy()).all()
    assert sorted(rng.permutation([7, 5, 6], device="cpu").tolist()) == [5, 6, 7]
    assert_frequencies(np.unique(orders, axis=0, return_counts=True)[1], [1 / 6] * 6)


def test_empty_draws():
    for name in "uniform", "normal", "truncated_normal", "bernoulli":
        assert getattr(ng.random, name)(size=(2, 0), **CPU).shape == (2, 0)
    assert ng.random.integers(3, size=0, **CPU).shape == ng.random.permutation(0, **CPU).shape


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda r: r.normal((2, 3)), TypeError, "a shape goes in size="),
        (lambda r: r.normal(0, -1), ValueError, "scale"),
        (lambda r: r.normal(size=-1), ValueError, "negative"),
        (lambda r: r.normal(np.zeros(3), size=1), ValueError, "do not fit"),
        (lambda r: r.uniform(2, 1), ValueError, "at most high"),
        (lambda r: r.uniform(dtype=ng.int32), TypeError, "int32"),
        (lambda r: r.truncated_normal(lower=1, upper=1), ValueError, "from 1.0 to 1.0"),
        (lambda r: r.integers(3, 3), ValueError, "high"),
        (lambda r: r.integers(257, dtype=ng.uint8), ValueError, "257"),
        (lambda r: r.bernoulli(1.5), ValueError, "1.5"),
        (lambda r: r.categorical(ng.zeros(0)), ValueError, "no classes"),
        (lambda r: r.seed(-1), ValueError, "-1"),
        (lambda r: ng.compile(r.seed)(1), ng.Error, "inside ng.compile"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(ng.random)
