"""ng.compile fuses chains of elementwise ops, and gives the results of the separate ones."""

import numpy as np
import pytest
from hypothesis import strategies as st
from strategies import assert_matches, examples, holds, tensors

import nanogpt as ng

SHAPE = (4, 6, 4)
MOVES = [  # each keeps the shape
    lambda x, y: x + y,
    lambda x, y: ng.tanh(x) * x,
    lambda x, y: ng.where(x > y, x, 0.5 - y),
    lambda x, y: x.T - y,
    lambda x, y: x[::-1] * 2,
    lambda x, y: x[:, 2:3] + y,
    lambda x, y: (x[1] + 1) * y,
    lambda x, y: x.reshape(8, 12).T.reshape(SHAPE),
    lambda x, y: (x.reshape(-1) + 1).reshape(SHAPE),
    lambda x, y: ng.broadcast_to((x[:, ::2, 1] + x[:, 1::2, 2])[:, 1, None, None], SHAPE),
    lambda x, y: ((x > 0).astype("uint8") * 200 + 100).astype("float32"),
    lambda x, y: (x.astype("int64") // 2).astype("float32"),
    lambda x, y: ng.imag(x * (y + 1j)),
    lambda x, y: x - ng.max(x, axis=1, keepdims=True),
]


def kernels(function, *arguments):
    compiled = ng.compile(function)
    compiled(*arguments)
    with ng.profile() as profile:
        compiled(*arguments)
    return sum(row.calls for row in profile.kernels)


@pytest.mark.one_tier
@examples(cpu=300, vulkan=12)
def test_any_program(device, draw):
    inputs = [draw(tensors(device, shape=SHAPE, finite=True))[1].copy() for _ in range(2)]
    choice = st.tuples(
        st.sampled_from(MOVES), st.integers(1, 3), st.integers(1, 3), st.integers(0, 5)
    )
    program = draw(st.lists(choice, min_size=2, max_size=10))

    def run(*given):
        values = [given[0] * 1, *given]
        for move, first, second, then in program:
            values.append(move(values[-first], values[-second]))
            if then == 5:
                given[0][...] = values[-1]
        return values[-1]

    copies = [t.copy() for t in inputs]
    assert_matches(ng.compile(run)(*inputs), run(*copies).numpy(), rtol=1e-4, atol=1e-4)
    assert_matches(inputs[0], copies[0].numpy(), rtol=1e-4, atol=1e-4)


def test_a_chain_and_its_assignment_are_one_kernel(device):
    w, bias = ng.ones((5, 8), device=device), ng.ones(8, device=device)

    def update():
        shifted = w + bias
        w[...] -= 0.1 * ng.exp(-shifted * shifted) * shifted / (1 + ng.abs(w))

    assert kernels(update) == 1


def test_values_between_are_rounded_to_their_type(device):
    if not holds(device, "float16"):
        pytest.skip("no 16-bit types")
    x = ng.asarray([1.0004, 7e4], device=device)
    for dtype, expected in ("float16", [0, np.inf]), ("bfloat16", [0, 70143]):
        rounded = ng.compile(lambda x, dtype: x.astype(dtype).astype("float32") - 1)(x, dtype)
        assert rounded.tolist() == expected


def test_a_long_chain(device):
    def chain(library, x):
        for _ in range(3):
            x = library.sin(x) * x + x % 3
        return x

    array = np.linspace(0, 0.01, 70_001, dtype=np.float32)
    t = ng.asarray(array, device=device)
    assert_matches(ng.compile(chain)(ng, t), chain(np, array))


def test_chains_longer_than_one_kernel(device):
    parts = [ng.full(3, i, dtype="float32", device=device) for i in range(40)]

    def total():
        return sum(ng.abs(part) * 2 for part in parts)

    assert ng.compile(total)().tolist() == [40 * 39] * 3
    assert kernels(total) < 15
