"""The Vulkan runtime, and the kernels whose edges the table of op cases cannot reach."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nanogpt as ng
from nanogpt import _core
from nanogpt.device import open_device

SAMPLER = np.dtype("f4, i4, f4, f4, f4, 2u4, u4")  # ng_sampler of csrc/nodes/layers.h
TIERS = ["plain", "half", "matrix", "matrix2"]


@pytest.fixture
def gpu(device):
    if device == "cpu":
        pytest.skip("for Vulkan devices")
    return device


def python(code, **environment):
    """The output of a fresh interpreter, which must exit cleanly and without complaint."""
    source = "import numpy as np, nanogpt as ng\n" + textwrap.dedent(code)
    done = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", source],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    assert "Vulkan validation" not in done.stderr
    return done.stdout.strip()


def refusal(**environment):
    code = """
        try:
            ng.zeros(1, device="vulkan")
        except ng.DeviceError as error:
            print(error, ng.zeros(1).device)
    """
    return python(code, NANOGPT_DEVICE="", **environment)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_import_and_the_cpu_leave_vulkan_alone():
    code = "ng.zeros(1, device='cpu'); print('libvulkan' in open('/proc/self/maps').read())"
    assert python(code) == "False"


@pytest.mark.parametrize("name", ["TIER", "LIMITS", "VALIDATE"])
def test_unknown_setting_is_named(name):
    message = refusal(**{f"NANOGPT_VULKAN_{name}": "fast"})
    assert f"NANOGPT_VULKAN_{name} is 'fast', but must be one of" in message


def test_without_a_driver_the_cpu_is_used(tmp_path):
    missing = str(tmp_path / "none.json")
    message = refusal(VK_DRIVER_FILES=missing, VK_ICD_FILENAMES=missing, NANOGPT_VULKAN_VALIDATE="")
    assert "no Vulkan driver" in message or "libvulkan" in message
    assert message.endswith(" cpu")


@pytest.mark.one_tier
def test_validation_is_never_silently_off(gpu, tmp_path):
    message = refusal(NANOGPT_VULKAN_VALIDATE="1", VK_LAYER_PATH=str(tmp_path))
    assert "VK_LAYER_KHRONOS_validation is missing" in message


def test_features_are_known_before_opening(gpu):
    code = f"before = ng.devices(); ng.zeros(1, device={gpu!r}); print(before == ng.devices())"
    assert python(code) == "True"
    tier = next(d.features[0] for d in ng.devices() if d.id == gpu)
    assert TIERS.index(tier) <= TIERS.index(os.environ.get("NANOGPT_VULKAN_TIER") or TIERS[-1])
    assert open_device(gpu).half_storage == (tier != "plain")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.one_tier
def test_forked_child_is_told_to_spawn(gpu):
    code = f"""
        import os, sys
        x = ng.ones(3, device={gpu!r})
        if os.fork() == 0:
            try:
                (x + x).numpy()
            except ng.DeviceError as error:
                print("'spawn'" in str(error), float(ng.sum(ng.ones(3, device="cpu"))))
            del x
            sys.exit(7)
        print(os.waitstatus_to_exitcode(os.wait()[1]), float(ng.sum(x + x)))
    """
    assert python(code).split() == ["True", "3.0", "7", "6.0"]


@pytest.mark.one_tier
def test_exit_with_work_in_flight(gpu):
    code = f"""
        step = ng.compile(lambda x: x @ x)
        kept = [step(ng.ones((64, 64), device={gpu!r})) for _ in range(5)]
        print(len(kept))
    """
    assert python(code) == "5"


def test_long_dispatches_are_cut_up_and_can_be_interrupted(gpu):
    """A fresh process takes the device to be slow, so it cuts this work into many submissions."""
    code = f"""
        import signal
        values = np.random.default_rng(0).integers(-3, 4, (2, 480, 480)).astype(np.float32)
        a, b = (ng.asarray(v, device={gpu!r}) for v in values)
        print(np.array_equal(ng.compile(lambda: a @ b)().numpy(), values[0] @ values[1]))
        program, _ = ng._core.record(lambda: a @ b)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            while True:
                program.run()
        except KeyboardInterrupt:
            print(np.array_equal((a @ b).numpy(), values[0] @ values[1]))
    """
    assert python(code).split() == ["True", "True"]


@pytest.mark.parametrize("count", [1, 2**17, 2**17 + 1, 2**21, 9 * 2**20 + 3])
def test_transfers_around_the_staging_sizes(gpu, count):
    values = np.random.default_rng(0).integers(-(2**31), 2**31, count, dtype=np.int32)
    tensor = ng.asarray(values, device=gpu)
    np.testing.assert_array_equal(tensor.numpy(), values)
    np.testing.assert_array_equal(tensor[::-1].copy().numpy(), values[::-1])


def test_eager_work_stays_in_order_as_memory_is_reused(gpu):
    """Enough to go round every batch, with no wait until the end."""
    total = ng.zeros(20_000, device=gpu)
    for i in range(200):
        total = total + ng.asarray(np.full(20_000, i, np.float32), device=gpu)
    np.testing.assert_array_equal(total.numpy(), sum(range(200)))


def test_plan_orders_reads_before_later_writes(gpu):
    x, y = ng.ones(1000, device=gpu), ng.zeros(1000, device=gpu)

    def advance():
        y[:] = y + (x * 2 * 3) / 6
        x[:] = x + 1

    program, _ = _core.record(advance)
    program.run(300)
    np.testing.assert_array_equal(y.numpy(), sum(range(301)))


def test_threads_share_a_device(gpu):
    def count_up(start):
        step, x = ng.compile(lambda x: x + 1), ng.full(100, float(start), device=gpu)
        for _ in range(20):
            x = ng.asarray(step(x).numpy(), device=gpu) + 1
        return float(ng.max(x))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count_up, range(4))) == [40, 41, 42, 43]


def test_too_large_a_tensor_leaves_the_device_usable(gpu):
    with pytest.raises(ng.OutOfMemoryError, match=str(2**32)):
        ng.zeros(2**30, device=gpu)
    assert float(ng.sum(ng.ones(3, device=gpu))) == 3


def test_profile_times_each_kernel(gpu):
    x = ng.ones((64, 256), device=gpu)
    step = ng.compile(ng.nn.rms_norm)
    with ng.profile() as profile:
        step(x), ng.nn.rms_norm(x)
    (norm,) = (k for k in profile.kernels if k.kernel.startswith("norm"))
    assert norm.calls == 2
    assert norm.seconds > 0


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves_round_to_nearest_even(gpu, dtype):
    if not open_device(gpu).half_storage:
        pytest.skip("the tier has only float32")
    # Every exponent, with mantissas at and beside each kind of tie.
    high = np.arange(2**20, dtype=np.uint32) << 12
    values = np.concatenate([high, high[1::2] + 1, high[1::2] - 1]).view(np.float32)
    ours, wanted = (
        ng.asarray(values, device=d).astype(dtype).astype("float32").numpy() for d in (gpu, "cpu")
    )
    # Widening may flush denormals.
    least_normal = 2.0**-14 if dtype == "float16" else 2.0**-126
    flushed = (ours == 0) & (np.abs(wanted) < least_normal)
    np.testing.assert_array_equal(ours[~flushed], wanted[~flushed])


@pytest.mark.parametrize(("vocab", "rows"), [(3, 9001), (66_000, 5)])
def test_embedding_gradient_over_many_rows_or_ids(gpu, vocab, rows):
    rng = np.random.default_rng(0)
    ids = (vocab - rng.geometric(0.7, (1, rows)).clip(max=vocab)).astype(np.int32)
    dy = rng.integers(-3, 4, (1, rows, 6)).astype(np.float32)
    table = ng.asarray(np.zeros((vocab, 6), np.float32), device=gpu, requires_grad=True)
    ng.nn.embedding(ids, table).backward(dy)
    wanted = np.zeros((vocab, 6))
    np.add.at(wanted, ids[0], dy[0])
    np.testing.assert_array_equal(table.grad.numpy(), wanted)


def draw(device, logits, samplers, times):
    """All that sampling changes, after `times` draws from the same logits."""
    rows, vocab = logits.shape
    state = [samplers.view(np.int32).reshape(rows, -1), np.zeros((rows, -(-vocab // 32)), np.int32)]
    state += [np.zeros(shape, np.int32) for shape in (rows, rows, (rows, times))]
    state = [ng.asarray(x.copy(), device=device) for x in state]
    for _ in range(times):
        _core.sample(ng.asarray(logits.copy(), device=device), *state)
    return [x.numpy() for x in state]


@pytest.mark.parametrize("vocab", [1, 80, 2000, 5003, 50_257])
def test_sampling_draws_what_the_cpu_draws(gpu, vocab):
    settings = [  # temperature, top-k, top-p, min-p, repetition penalty
        (1, 0, 1, 0, 1),
        (0, 0, 1, 0, 1.5),
        (0.7, 1, 1, 0, 1),
        (2, 40, 1, 0, 1),
        (1, 0, 0.6, 0, 1),
        (1.5, 30, 0.9, 0.05, 1.3),
        (1, 0, 1, 0.2, 1),
        (3, 7, 0.8, 0, 1),  # on ties
        (1, 0, 1, 0, 1),  # on a NaN
    ]
    samplers = np.array([(*s, (i, 7), 0) for i, s in enumerate(settings)], SAMPLER)
    logits = np.random.default_rng(0).normal(0, 4, (len(settings), vocab)).astype(np.float32)
    logits[:, 1::7] = -np.inf
    logits[-2] = logits[-2].round()
    logits[-1, -1] = np.nan
    ours, wanted = draw(gpu, logits, samplers, 6), draw("cpu", logits, samplers, 6)
    for got, expected in zip(ours[::-1], wanted[::-1], strict=True):
        np.testing.assert_array_equal(got, expected)
    assert (ours[-1][-1] == -1).all()


def optimize(device):
    """Weights, moments and state after steps that are clipped, skipped and plain."""
    rng = np.random.default_rng(0)
    sizes = [3, 1030, 70_001]
    tensors = [[ng.asarray(rng.random(n, np.float32), device=device) for _ in "wmv"] for n in sizes]
    settings = ng.asarray(np.float32([0.01, 0.9, 0.99, 1e-8, 0.1, 1]).view(np.int32), device=device)
    state = ng.asarray(np.float32([0, 0, 0, 8, 0, 0, 0, 0]).view(np.int32), device=device)
    for scale in (1, np.inf, 1e-3):
        grads = [ng.asarray((rng.random(n, np.float32) + 1) * scale, device=device) for n in sizes]
        trained = [(w, g, m, v, w.size > 3) for (w, m, v), g in zip(tensors, grads, strict=True)]
        _core.optimizer_step(tuple(trained), settings, state, "float16")
    arrays = [t.numpy() for group in tensors for t in group]
    return [*arrays, state.numpy()[:3], state.numpy()[3:].view(np.float32)]


def test_optimizer_steps_as_on_the_cpu(gpu):
    for ours, wanted in zip(optimize(gpu), optimize("cpu"), strict=True):
        np.testing.assert_allclose(ours, wanted, rtol=1e-5, atol=1e-6)
