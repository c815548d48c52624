"""The comparison of gradients with PyTorch's."""

import numpy as np
import pytest
from strategies import assert_matches

import nanogpt as ng


def assert_same_gradients(ours, theirs, arrays, device, atol=1e-5):
    """`ours(*tensors)` against `theirs(torch, *tensors)`, for a random gradient of the result."""
    torch = pytest.importorskip("torch")
    mine = [ng.asarray(a.copy(), device=device, requires_grad=True) for a in arrays]
    peers = [torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in arrays]
    result, expected = ours(*mine), theirs(torch, *peers)
    assert_matches(result, expected.detach().numpy(), "float32", 1e-4, atol)
    seed = np.asarray(np.random.default_rng(0).normal(size=result.shape), np.float32)
    result.backward(seed)
    expected.backward(torch.tensor(seed))
    for t, peer in zip(mine, peers, strict=True):
        assert_matches(t.grad, peer.grad.numpy(), "float32", 1e-4, atol)
