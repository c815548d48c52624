"""What the tolerances of test_ops.py cannot see in matrix products."""

import formulas as f
import numpy as np
import pytest

import nanogpt as ng
from nanogpt import _core
from nanogpt.device import open_device


def skip_unless_stored(dtype, device):
    if dtype != "float32" and not open_device(device).half_storage:
        pytest.skip("the tier has only float32")


def product(a, b, dtype, device):
    return (
        ng.asarray(a, dtype=dtype, device=device) @ ng.asarray(b, dtype=dtype, device=device)
    ).numpy()


@pytest.mark.parametrize(("dtype", "bits"), [("float16", 11), ("bfloat16", 8)])
@pytest.mark.parametrize("columns", [40, 39])
def test_results_round_to_nearest_even(dtype, bits, columns, device):
    skip_unless_stored(dtype, device)
    rng = np.random.default_rng(0)
    a, b = rng.integers(-40, 41, (48, 24)), rng.integers(-40, 41, (24, columns))
    fraction, exponent = np.frexp(a @ b)  # exact in float32, with many ties
    expected = np.ldexp(np.rint(np.ldexp(fraction, bits)), exponent - bits)
    np.testing.assert_array_equal(product(a * 1.0, b * 1.0, dtype, device), expected)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_non_finite_inputs_reach_only_their_own_rows(dtype, device):
    skip_unless_stored(dtype, device)
    a, b = np.ones((20, 13)), np.ones((13, 16))
    a[3, 0], a[7, 12], a[19, 5] = np.inf, -np.inf, np.nan
    np.testing.assert_array_equal(product(a, b, dtype, device), np.tile(a.sum(1)[:, None], 16))


def test_more_products_than_a_grid_has_workgroups_along_an_axis(device):
    a, b = np.random.default_rng(0).integers(-9, 10, (2, 66000, 2, 2)).astype(np.float32)
    np.testing.assert_array_equal(product(a, b, "float32", device), a @ b)


def test_decoding_normalises_rows_with_a_large_mean_and_an_outlier(device):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((3, 768), np.float32), rng.standard_normal((8, 768), np.float32)
    x[0] += 300
    x[1, 0] = x[2, 2] = 3000
    layer = ng.asarray(w, device=device).T, None, None
    norm = None, None, True, 1e-5
    ours = _core.layers(ng.asarray(x, device=device), norm, None, False, None, "float32", layer)
    expected = f.norm(x.astype(float), None, None, True, 1e-5) @ w.T
    np.testing.assert_allclose(ours.numpy(), expected, rtol=0, atol=1e-4 * np.abs(expected).max())
