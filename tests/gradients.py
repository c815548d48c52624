"""The comparison of gradients with PyTorch's."""

import numpy as np
import pytest
from strategies import assert_matches

import nanogpt as ng


def assert_same_gradients(ours, theirs, arrays, device, atol=1e-5):
    """`ours(*tensors)` against `theirs(torch, *tensors)`, for a random gradient of the result."""
    torch = pytest.importorskip("torch")
    mine = [ng.asarray(a.copy(), device=device, requires_grad=True) for a in arrays]
    peers = [
        torch.tensor(a.astype(np.result_type(a, np.float64)), requires_grad=True) for a in arrays
    ]
    result, expected = ours(*mine), theirs(torch, *peers)
    dtype = "complex64" if expected.is_complex() else "float32"
    assert_matches(result, expected.numpy(force=True), dtype, 1e-4, atol)
    real, imaginary = np.random.default_rng(0).normal(size=(2, *result.shape))
    seed = np.asarray(real + 1j * imaginary if expected.is_complex() else real, dtype)
    result.backward(seed)
    expected.backward(torch.tensor(seed))
    for t, peer in zip(mine, peers, strict=True):
        assert_matches(t.grad, peer.grad.numpy(force=True), t.dtype, 1e-4, atol)
