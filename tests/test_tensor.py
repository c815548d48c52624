"""Tensors: sharing memory with NumPy, views, devices, gradients' rules, and errors."""

import copy
import gc
import threading
import weakref

import numpy as np
import pytest

import nanogpt as ng

ARRAY = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def cpu(data, **options):
    return ng.asarray(data, device="cpu", **options)


@pytest.mark.parametrize(
    "back", [np.asarray, np.from_dlpack, lambda t: np.asarray(memoryview(t)), ng.Tensor.numpy]
)
@pytest.mark.parametrize("view", [np.s_[...], np.s_[:, ::-1, 1::2]])
def test_memory_is_shared_both_ways(back, view):
    array = ARRAY.copy()[view]
    t = cpu(array)
    array[0, 0, 0] = -5
    t[1, 2] = 7
    assert np.shares_memory(back(t), array)
    assert back(t)[0, 0, 0] == -5
    assert (array[1, 2] == 7).all()
    np.testing.assert_array_equal((t * 1).numpy(), array)


def test_either_side_may_die_first():
    array = ARRAY.copy()
    alive, t = weakref.ref(array), cpu(array)[1]
    del array
    view = np.asarray(t + 1)
    gc.collect()
    np.testing.assert_array_equal(t.numpy(), ARRAY[1])
    np.testing.assert_array_equal(view, ARRAY[1] + 1)
    del t
    assert alive() is None


def test_from_dlpack_shares():
    array = ARRAY.copy()
    assert np.shares_memory(ng.from_dlpack(array).numpy(), array)


def test_a_read_only_array_stays_so():
    t = cpu(np.frombuffer(ARRAY.tobytes(), np.float32))
    assert memoryview(t).readonly
    with pytest.raises(ValueError, match="read-only"):
        t[0] = 1


@pytest.mark.parametrize(
    "array",
    [
        ARRAY.astype(">f4"),
        np.frombuffer(b"\0" + ARRAY.tobytes(), "f4", offset=1),
        ARRAY.T,
        ARRAY[:0],
        ARRAY[1, 1, 1],
        np.broadcast_to(ARRAY[0, 0], (3, 4)),
        np.array([2**31 - 1, -(2**31) + 1, 3]),
    ],
)
def test_round_trip(array, device):
    t = ng.asarray(array, device=device)
    assert (t.shape, t.device) == (array.shape, device)
    np.testing.assert_array_equal(np.asarray(t.copy()), array)
    np.testing.assert_array_equal(t.to("cpu").numpy(), array)
    np.testing.assert_array_equal(copy.deepcopy(t).numpy(), array)


def test_types():
    assert cpu([1.5]).dtype == cpu(2.0).dtype == ng.float32
    assert [cpu(x).dtype for x in ([1], [True], [1j], np.int16(1))] == ["i8", bool, "c8", "i4"]
    assert cpu(np.ones(2), dtype=ng.float32).dtype == np.float32
    assert cpu([1 + 2**-9], dtype=ng.bfloat16).item() == 1
    assert (cpu([1.0], dtype=ng.float16) + cpu([1.0])).dtype == ng.float32


def test_a_gpu_tensor_is_copied_and_never_shared(device):
    if device == "cpu":
        pytest.skip("it shares")
    t = ng.asarray(ARRAY, device=device)
    np.asarray(t)[...] = 0
    np.testing.assert_array_equal(t.numpy(), ARRAY)
    with pytest.raises(BufferError, match="GPU"):
        memoryview(t)
    with pytest.raises(ValueError, match=f"{device} and cpu"):
        ng.nn.rms_norm(t, cpu(ARRAY[0, 0]))


def test_operators_bring_a_cpu_operand_to_the_other(device):
    t, w = cpu(ARRAY[0]), ng.asarray(ARRAY[1].T, device=device, requires_grad=True)
    assert {x.device for x in (t @ w, w @ t, t - w.T, w.T / t, ng.maximum(t, w.T))} == {device}
    ng.sum(t @ w).backward()
    np.testing.assert_array_equal(w.grad, ARRAY[0].T @ np.ones((3, 3)))
    total = ng.zeros((3, 4), device="cpu")
    total[...] = w.detach().T
    total += w.detach().T
    assert total.device == "cpu"
    np.testing.assert_array_equal(total, 2 * ARRAY[1])
    np.testing.assert_array_equal(ng.compile(lambda x: x @ w)(ARRAY[0]), ARRAY[0] @ ARRAY[1].T)


def test_comparisons_and_numpys_functions_see_the_values(device):
    t = ng.asarray(ARRAY, device=device, requires_grad=True)
    assert ng.sum(t) == ng.sum(t) == 276
    assert 275 < ng.sum(t) <= 276
    assert t not in (None, "text")
    np.testing.assert_array_equal(ARRAY[0] >= t, ARRAY[0] >= ARRAY)
    assert np.isfinite(t).all()
    assert np.max(t) == 23
    ng.sum(np.float64(3) * t**2 - ARRAY * t).backward()
    np.testing.assert_array_equal(t.grad, 5 * ARRAY)


def test_large_integers_fill_exactly(device):
    assert ng.full(2, 2**24 + 1, dtype=ng.int32, device=device).numpy().tolist() == [2**24 + 1] * 2
    t = ng.full(2, 1e9 + 7, dtype=ng.int64, device=device)
    t[0] = -123456789.5
    assert t.tolist() == [-123456789, 10**9 + 7]


def test_assignment_may_overlap(device):
    t = ng.asarray(np.arange(1000, dtype=np.float32), device=device)
    t[1:] = t[:-1]
    t[::-1] = t
    np.testing.assert_array_equal(t.numpy(), np.maximum(np.arange(998, -2, -1), 0))


def test_assignment_drops_leading_axes_of_size_one():
    t = cpu(np.zeros((2, 3), np.float32))
    t[0] = cpu(np.ones((1, 3), np.float32))
    assert t.tolist() == [[1, 1, 1], [0, 0, 0]]


def test_empty_tensors(device):
    a, b = ng.ones((3, 0), device=device), ng.ones((0, 2), device=device)
    np.testing.assert_array_equal((a @ b).numpy(), np.zeros((3, 2)))
    np.testing.assert_array_equal(ng.sum(a, axis=1).numpy(), np.zeros(3))
    assert (b @ ng.ones((2, 5), device=device) + 1).shape == (0, 5)


def test_gradients_add_up_and_cross_devices(device):
    w = cpu([1.0, 2.0], requires_grad=True)
    for _ in range(2):
        ng.sum(np.float32([3, 4]) * w.to(device)).backward()
    assert w.grad.device == "cpu"
    assert w.grad.numpy().tolist() == [6, 8]


def test_leaves_get_gradients_of_their_own():
    a, b = (cpu([1.0], requires_grad=True) for _ in "ab")
    (a + b).backward()
    a.grad[0] = 9
    assert b.grad.item() == 1

    given, c = cpu([2.0]), cpu([[1.0]], requires_grad=True)
    c.reshape((1,)).backward(given)
    c.grad[0] = 9
    assert given.item() == 2


def test_a_deep_graph_is_freed_without_recursion():
    x = w = cpu(1.0, requires_grad=True)
    for _ in range(100_000):
        x = x + w
    assert x.item() == 100_001
    del x


def test_backward_refuses_what_would_be_wrong():
    w, x = cpu([1.0, 2.0], requires_grad=True), cpu([3.0, 4.0])
    loss = ng.sum(w * x)
    x += 1
    with pytest.raises(ng.Error, match="has been changed"):
        loss.backward()
    loss = ng.sum(w * x)
    loss.backward()
    with pytest.raises(ng.Error, match="already freed"):
        loss.backward()
    with pytest.raises(ng.Error, match="no_grad"):
        w -= 1
    with ng.no_grad():
        w -= 1
        assert not (w * 2).requires_grad
    assert w.numpy().tolist() == [0, 1]


@pytest.mark.parametrize("op", [ng.multiply, ng.matmul, ng.nn.conv1d])
def test_a_tensor_that_was_frozen_in_the_forward_pass_gets_no_gradient(op):
    x, w = (cpu(np.ones((2, 2, 2), np.float32)) for _ in range(2))
    x.requires_grad = True
    loss = ng.sum(op(x, w))
    w.requires_grad = True
    loss.backward()
    assert x.grad is not None and w.grad is None


def test_no_grad_decorates_and_nests():
    w = cpu([1.0], requires_grad=True)

    @ng.no_grad()
    def tracked(depth):
        return (depth and tracked(depth - 1)) or (w * 2).requires_grad

    assert not tracked(2)
    assert (w * 2).requires_grad


def test_threads_share_a_device(device):
    results = {}

    def work(i):
        x = ng.full((40, 40), float(i), device=device)
        results[i] = [float(ng.sum(x @ x)) for _ in range(5)]

    threads = [threading.Thread(target=work, args=(i,)) for i in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {i: [i * i * 40**3] * 5 for i in range(6)}


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: t @ t, ValueError, r"\(2, 3, 4\) and \(2, 3, 4\)"),
        (lambda t: t + t[0, :, 0], ValueError, r"\(2, 3, 4\) and \(3,\)"),
        (lambda t: t.reshape(5, -1), ValueError, r"\(2, 3, 4\) to \(5, -1\)"),
        (lambda t: t.reshape(-2, -12), ValueError, "negative"),
        (lambda t: t[2], IndexError, "index 2"),
        (lambda t: t[0, 0, 0, 0], IndexError, "4 indices"),
        (lambda t: ng.permute_dims(t, (0, 0, 1)), ValueError, r"\(0, 0, 1\)"),
        (lambda t: ng.sum(t, axis=3), ValueError, "axis=3"),
        (lambda t: ng.argmax(t, axis=(0, 2)), TypeError, r"one axis or None, not \(0, 2\)"),
        (lambda t: t << 2, TypeError, "float32"),
        (lambda t: t.astype("float64"), TypeError, "float64"),
        (lambda t: t.to("cuda"), ValueError, "'cuda'.*'cpu'"),
        (lambda t: t.to(0), TypeError, "not 0"),
        (lambda t: t.backward(), ValueError, r"\(2, 3, 4\)"),
        (lambda t: float(t), ValueError, r"\(2, 3, 4\)"),
        (lambda t: ng.nn.rms_norm(t, t[0, :, 0]), ValueError, r"\(4,\), not \(3,\)"),
        (lambda t: ng.nn.linear(t, t[0].T, t[0, 0]), ValueError, r"\(3,\), not \(4,\)"),
        (lambda t: ng.nn.linear(t, t[0].T, activation="tanh"), ValueError, "tanh"),
        (lambda t: ng.nn.rope(t * 1j), TypeError, "floating-point, not complex64"),
        (lambda t: ng.nn.scaled_dot_product_attention(t, t, t, [1, 1, 0]), TypeError, "int64"),
        (lambda t: ng.nn.attention(t, 3), ValueError, "3 heads"),
        (lambda t: ng.nn.embedding([3], t[0]), ValueError, "id 3 is not from 0 to 2"),
        (lambda t: ng.nn.cross_entropy(t, [[0, 1, 4]] * 2), ValueError, "target 4"),
        (lambda t: ng.nn.cross_entropy(t, [0, 1]), ValueError, r"\(2, 3\), not \(2,\)"),
        (lambda t: ng.nn.gelu("text"), TypeError, "str"),
        (lambda t: ng.sum(ARRAY), TypeError, "ng.asarray"),
        (lambda t: ng.asarray(np.ones(2)), TypeError, "float64.*dtype="),
        (lambda t: ng.asarray([2**31], dtype="int32"), ValueError, "2147483648"),
        (lambda t: ng.full(1, 2**40, dtype=ng.int32), ValueError, "1099511627776"),
        (lambda t: ng.asarray(["a"]), TypeError, "<U1"),
        (lambda t: ng.zeros((1,) * 9), ValueError, "9"),
        (lambda t: ng.zeros((2**40, 2**40)), ng.OutOfMemoryError, r"2\^31"),
        (lambda t: ng.Tensor(), TypeError, "cannot create"),
    ],
)
def test_errors_name_the_values(call, error, message):
    with pytest.raises(error, match=message):
        call(cpu(ARRAY))


def test_devices():
    first, *others = ng.devices()
    assert (first.id, first.kind) == ("cpu", "cpu")
    assert [d.id for d in others] == [f"vulkan:{i}" for i in range(len(others))]
    assert all(d.name and d.memory > 0 and d.features for d in [first, *others])


def test_the_environment_chooses_the_default_device(device, monkeypatch):
    monkeypatch.setenv("NANOGPT_DEVICE", device)
    assert ng.zeros(1).device == device
    monkeypatch.delenv("NANOGPT_DEVICE")
    assert {d.id: d.kind for d in ng.devices()}[ng.zeros(1).device] != "software"


def test_profile_counts_kernels(device):
    x = ng.ones((32, 32), device=device)
    with ng.profile() as profile:
        x @ x
        x @ x
    assert sum(k.flops for k in profile.kernels) == 2 * 2 * 32**3
    assert "32x32x32" in str(profile)


def test_numpy_functions_give_arrays(device):
    t = ng.asarray(ARRAY, device=device)
    for function in np.std, np.concatenate, lambda x: np.sum([x, x], 1, np.float64):
        found = function(t)
        assert not isinstance(found, ng.Tensor)
        np.testing.assert_array_equal(found, function(ARRAY))
    if device != "cpu":
        with pytest.raises(ValueError, match="read-only"):
            np.copyto(t, 0)


def test_methods_are_numpys(device):
    t = ng.asarray(ARRAY, device=device)
    for call in (
        lambda x: x.std(1, ddof=1, keepdims=True),
        lambda x: x.transpose(1, 0, 2).flatten().clip(2, 9).argmax(),
        lambda x: x[:1].squeeze().transpose().ravel(),
        lambda x: (x + 2j).imag + x.real,
        lambda x: (ARRAY[1, 1, 1] in x, -7.5 in x),
    ):
        np.testing.assert_allclose(call(t), call(ARRAY), rtol=1e-6)


def test_a_list_of_tensors_keeps_their_gradients(device):
    angle = ng.asarray(0.0, device=device, requires_grad=True)
    matrix = ng.asarray([[ng.cos(angle), -ng.sin(angle)], [0, 3 * angle]], device=device)
    ng.sum(matrix).backward()
    assert (matrix.tolist(), float(angle.grad)) == ([[1, 0], [0, 0]], 2)
    assert ng.asarray([[1.0, 2.0], [0.0, angle]]).requires_grad
