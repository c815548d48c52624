"""Every case of op_cases.py against its float64 formula: values, gradients and repeatability."""

import formulas
import numpy as np
import pytest
from op_cases import CASES

import nanogpt as ng
from nanogpt.device import open_device

# The largest error allowed, as a share of the largest entry.
TOLERANCE = {"float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}
RUNS = [(case, dtype) for case in CASES for dtype in TOLERANCE if case.half or dtype == "float32"]
STEP = 1e-20


def make_input(spec, dtype, device, rng):
    values = np.asarray(rng.standard_normal(spec.shape) * spec.scale + spec.mean, np.float32)
    values = values.swapaxes(-1, -2).copy().swapaxes(-1, -2) if spec.columns else values
    return ng.asarray(values, dtype="float32" if spec.weight else dtype, device=device)


def evaluate(case, inputs, dy):
    """The result, followed by each input's gradient."""
    inputs = [ng.asarray(x, requires_grad=case.grad) for x in inputs]
    out = case.ours(*inputs)
    if case.grad:
        out.backward(dy)
    return [out.numpy()] + [x.grad.numpy() for x in inputs if case.grad]


def check_against_formula(case, exact, dy, gradients, rng):
    """A random direction feels an error in any one entry; the largest entry checks the scale."""
    for i, gradient in enumerate(gradients):
        largest = np.arange(gradient.size).reshape(gradient.shape) == np.abs(gradient).argmax()
        for direction in rng.choice([-1.0, 1.0], gradient.shape), 1.0 * largest:
            moved = [x + 1j * STEP * direction if j == i else x for j, x in enumerate(exact)]
            slope = (case.formula(*moved).imag * dy).sum() / STEP
            allowed = TOLERANCE["float32"] * np.linalg.norm(gradient * direction)
            assert abs((gradient * direction).sum(dtype=float) - slope) <= allowed, f"input {i}"


@pytest.mark.parametrize(("case", "dtype"), RUNS, ids=[f"{c.name}-{d}" for c, d in RUNS])
def test_op(case, dtype, device):
    small = dtype != "float32" or any(word in case.name for word in ("float16", "int8"))
    if small and not open_device(device).half_storage:
        pytest.skip("the tier has only float32")
    tolerance = TOLERANCE["float16" if case.name.endswith("float16") else dtype]
    rng = np.random.default_rng(0)
    inputs = [make_input(spec, dtype, device, rng) for spec in case.inputs]
    exact = [x.numpy().astype(np.float64) for x in inputs]
    expected = [case.formula(*exact)]
    dy = rng.choice([-1.0, -0.5, 0.25, 1.0], np.shape(expected[0]))
    if case.grad:
        # The formula gives derivatives one direction at a time. It vouches for the CPU's float32
        # gradients, which then give every entry for this device and type.
        expected += evaluate(case, [x.to("cpu").astype("float32") for x in inputs], dy)[1:]
        check_against_formula(case, exact, dy, expected[1:], rng)

    first, second = evaluate(case, inputs, dy), evaluate(case, inputs, dy)
    for i, (ours, again, wanted) in enumerate(zip(first, second, expected, strict=True)):
        assert ours.shape == np.shape(wanted)
        allowed = tolerance * np.abs(wanted).max()
        np.testing.assert_allclose(ours, wanted, rtol=0, atol=allowed, err_msg=f"tensor {i}")
        np.testing.assert_array_equal(ours, again)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_attention_rounds_without_bias(dtype, device):
    """Truncating its weights would make results too small by less than the tolerance above."""
    if not open_device(device).half_storage:
        pytest.skip("the tier has only float32")
    values = np.random.default_rng(0).normal(size=(2, 64, 3, 128)) + np.array([0, 0, 3])[:, None]
    qkv = ng.asarray(values.reshape(2, 64, -1), dtype=dtype, device=device)
    ours = ng.nn.attention(qkv, 2, rope_base=1e4, qk_norm=True).numpy().astype(float)
    exact = formulas.attention(qkv.numpy().astype(float), 2, 2, 1e4, True)
    assert ours.mean() == pytest.approx(exact.mean(), rel=2e-4)
