"""Products that take in the norm before them, or wait for each other, give the same results."""

import numpy as np
import pytest
from small_models import relative_error, require_half

import nanogpt as ng


def leaves(shapes, dtype, device):
    rng = np.random.default_rng(0)
    arrays = [np.round(rng.standard_normal(shape) * 16) / 64 for shape in shapes]  # exact in halves
    return [ng.asarray(a, dtype=dtype, device=device, requires_grad=True) for a in arrays]


def check_against_cpu(function, shapes, dtype, device, tolerance):
    """Returns the names of the kernels that ran."""

    def run(dtype, device):
        inputs = leaves(shapes, dtype, device)

        @ng.compile
        def step():
            out = function(*inputs)
            out.backward(out.detach())
            return out

        return [step().numpy()] + [x.grad.numpy() for x in inputs]

    with ng.profile() as profile:
        results = run(dtype, device)
    for i, (ours, exact) in enumerate(zip(results, run("float32", "cpu"), strict=True)):
        assert relative_error(ours, exact) < tolerance, f"tensor {i}"
    return {k.kernel for k in profile.kernels}


@pytest.mark.one_tier
@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 2e-3), ("bfloat16", 2e-2)])
def test_a_norm_between_products(dtype, tolerance, device):
    require_half(device)

    def function(x, first, second):
        h = x @ first
        return ng.nn.rms_norm(h) @ second + h

    kernels = check_against_cpu(function, [(37, 40), (40, 24), (24, 24)], dtype, device, tolerance)
    if any(name.startswith("matmul_matrix") for name in kernels):
        assert not any(name.startswith("norm") for name in kernels)


@pytest.mark.one_tier
def test_a_product_that_reads_a_norm_twice(device):
    require_half(device)

    def function(x):
        normed = ng.nn.rms_norm(x)
        return normed @ normed

    check_against_cpu(function, [(24, 24)], "float16", device, 2e-3)


@pytest.mark.one_tier
def test_weights_used_again_transposed_and_derived(device):
    def function(x, a, b, c):
        return x @ a @ b @ a.T @ (c * 2) @ b + a

    check_against_cpu(function, [(8, 8)] * 4, "float32", device, 1e-5)
