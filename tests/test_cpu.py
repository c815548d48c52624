"""The CPU back end's own affairs: threads, tiers, and memory and float state that are not its own.

The pool and the tier are settled once, so most checks run a function of this file in a new process.
"""

import ctypes
import hashlib
import mmap
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import formulas
import numpy as np
import pytest
from op_cases import CASES

import nanogpt as ng

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
LOWER_TIERS = {"avx512": ["avx2", "portable"], "avx2": ["portable"], "neon": ["portable"]}
BEST_TIER = ng.devices()[0].features[0]
TIERS = [BEST_TIER, *LOWER_TIERS.get(BEST_TIER, [])]


def in_new_process(function, threads="", tier=""):
    """What `function` prints."""
    environment = {**os.environ, "NANOGPT_THREADS": str(threads), "NANOGPT_CPU_TIER": tier}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    name = function.__name__
    command = [sys.executable, "-c", f"from {function.__module__} import {name}; {name}()"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def cpu(array, **options):
    return ng.asarray(array, device="cpu", **options)


def shared_product():
    """Large enough for the pool."""
    x = cpu(normal(300, 300))
    return (x @ x).numpy().tobytes()


def value_and_gradients(function, arrays):
    inputs = [cpu(x, requires_grad=True) for x in arrays]
    out = function(*inputs)
    out.backward(normal(*out.shape))
    return [out.numpy()] + [x.grad.numpy() for x in inputs]


def decoded_logits():
    """Of a model that is wide enough for threads to share its layers, checked against one pass."""
    shape = {"n_layer": 2, "n_head": 6, "n_kv_head": 2, "n_embd": 192, "vocab_size": 1001}
    model = ng.GPT(ng.GPTConfig(arch="llama", block_size=32, **shape), device="cpu")
    result = ng.Generator(model).generate([0], 30, seed=0, inspect=["logits"])
    logits = np.array([token.logits for token in result.details])
    np.testing.assert_allclose(logits, model([[0, *result.tokens[:-1]]]).numpy()[0], atol=1e-5)
    return logits


def print_digest_of_large_ops():
    results = [decoded_logits()]
    for m, n, k in [(2500, 70, 90), (530, 600, 1100), (30, 500, 300), (3, 700, 300)]:
        x, w = normal(m, k), normal(n, k)
        out, dx, dw = value_and_gradients(lambda x, w: x @ w.T, [x, w])
        dy = normal(m, n).astype(float)
        for ours, exact in (out, x.astype(float) @ w.T), (dx, dy @ w), (dw, dy.T @ x):
            np.testing.assert_allclose(ours, exact, rtol=0, atol=2e-5 * np.abs(exact).max())
        results += [out, dx, dw]
    ids = np.arange(900) ** 2 % 401
    for function, shapes in [
        (lambda x: ng.nn.attention(x, 4, kv_heads=2, rope_base=1e4), [(3, 150, 192)]),
        (lambda x: ng.nn.attention(x, 3, kv_heads=1, rope_base=1e4), [(2, 200, 60)]),
        (ng.nn.layer_norm, [(900, 130), (130,), (130,)]),
        (lambda x: ng.nn.cross_entropy(x, ids), [(900, 401)]),
        (lambda table: ng.nn.embedding(ids, table), [(401, 130)]),
        (lambda x, y: ng.sum(ng.nn.gelu(x.T * y), axis=0), [(300, 700), (300,)]),
    ]:
        results += value_and_gradients(function, [normal(*shape) for shape in shapes])
    print(hashlib.sha256(b"".join(x.tobytes() for x in results)).hexdigest())


def test_bits_do_not_depend_on_the_thread_count():
    assert (
        len({in_new_process(print_digest_of_large_ops, threads) for threads in (1, 2, 7, 16)}) == 1
    )


def new_threads():
    """The /proc folders of the threads that a shared op starts."""
    before = set(Path("/proc/self/task").iterdir())
    shared_product()
    return set(Path("/proc/self/task").iterdir()) - before


def print_new_thread_count():
    print(len(new_threads()))


def print_new_thread_count_on_one_processor():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    print_new_thread_count()


@linux_only
def test_thread_count_follows_the_variable_and_then_affinity():
    assert in_new_process(print_new_thread_count, threads=5) == "4"
    assert in_new_process(print_new_thread_count_on_one_processor) == "0"


def wait_until_the_pool_sleeps():
    threads = new_threads()
    assert threads
    while any("State:\tS" not in (thread / "status").read_text() for thread in threads):
        time.sleep(0.01)


@linux_only
def test_idle_threads_sleep():
    in_new_process(wait_until_the_pool_sleeps, threads=3)


def fork_beside_a_busy_thread():
    expected, stop = shared_product(), threading.Event()

    def keep_busy():
        while not stop.is_set():
            shared_product()

    threading.Thread(target=keep_busy, daemon=True).start()
    for _ in range(10):
        if not (child := os.fork()):
            signal.alarm(60)
            os._exit(0 if len(new_threads()) == 2 and shared_product() == expected else 1)
        assert os.waitpid(child, 0)[1] == 0
    stop.set()


@linux_only
def test_a_forked_child_gets_a_pool_of_its_own():
    in_new_process(fork_beside_a_busy_thread, threads=3)


def test_several_threads_may_call_at_once():
    expected = shared_product()
    with ThreadPoolExecutor(4) as callers:
        assert set(callers.map(lambda _: shared_product(), range(100))) == {expected}


def test_several_threads_may_decode_at_once():
    expected = decoded_logits().tobytes()
    with ThreadPoolExecutor(3) as callers:
        assert set(callers.map(lambda _: decoded_logits().tobytes(), range(6))) == {expected}


def print_opening_error():
    with pytest.raises(ValueError, match="NANOGPT_") as caught:
        cpu([1.0])
    print(caught.value)


@pytest.mark.parametrize("setting", [{"threads": 0}, {"threads": "two"}, {"tier": "avx9"}])
def test_a_bad_setting_is_named(setting):
    (value,) = setting.values()
    assert f"'{value}'" in in_new_process(print_opening_error, **setting)


def test_denormals_are_flushed_only_inside_ops():
    small = np.full(100_000, 1e-30, np.float32)
    assert not (cpu(small) * 1e-10).numpy().any()
    denormal = small * np.float32(1e-10)
    assert denormal.all()
    np.testing.assert_array_equal(cpu(denormal).copy().numpy(), denormal)


def before_guard_page(array):
    """A copy whose last byte is the last that may be read."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    guard = ctypes.c_void_p(memory.ctypes.data + size)
    assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = memory[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def run_cases_before_guard_pages():
    for case in CASES:
        for dtype in [np.float32, np.float16][: 1 + case.half]:
            inputs = []
            for spec in case.inputs:
                x = np.asarray(normal(*spec.shape) * spec.scale + spec.mean)
                x = x.astype(np.float32 if spec.weight else dtype)
                x = before_guard_page(x.swapaxes(-1, -2) if spec.columns else x)
                inputs.append(
                    cpu(x.swapaxes(-1, -2) if spec.columns else x, requires_grad=case.grad)
                )
            out = case.ours(*inputs)
            if case.grad:
                out.backward(cpu(before_guard_page(out.numpy())))
    print(ng.devices()[0].features[0])


@pytest.mark.parametrize("tier", TIERS)
def test_nothing_past_an_operand_is_read(tier):
    assert in_new_process(run_cases_before_guard_pages, tier=tier) == tier


def check_conversions_and_functions():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    np.testing.assert_array_equal(cpu(halves).astype("float32").numpy(), halves.astype(np.float32))
    # Every 16-bit value, every tie between two of them, and the neighbours of both.
    bits = (np.arange(2**20, dtype=np.uint32) << 12) + np.array([[0], [1], [4095]], np.uint32)
    x = bits.view(np.float32)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(cpu(x).astype("float16").numpy(), x.astype(np.float16))
        x = x[~(np.abs(x) < 1e-37) | (x == 0)]
        for ours, exact in (ng.exp, np.exp), (ng.log, np.log):
            expected = exact(x.astype(float)).astype(np.float32)
            np.testing.assert_allclose(ours(cpu(x)).numpy(), expected, rtol=5e-7, atol=1e-37)


@pytest.mark.parametrize("tier", TIERS)
def test_conversions_and_functions_over_all_floats(tier):
    in_new_process(check_conversions_and_functions, tier=tier)


def test_attention_too_long_for_a_thread_workspace():
    length, start, size = 1100, 40, 256
    qkv = normal(2, length, 3 * size)

    def attend(x):
        return ng.nn.attention(x, 1, rope_base=1e4, qk_norm=True)

    whole = value_and_gradients(attend, [qkv])[0]
    np.testing.assert_allclose(whole, formulas.attention(qkv, 1, 1, 1e4, True), atol=2e-5)
    # A loss on the first tokens alone has the gradient that the short sequence has.
    long, short = (
        value_and_gradients(lambda x: attend(x)[:, :start], [x])[1] for x in (qkv, qkv[:, :start])
    )
    np.testing.assert_allclose(long[:, :start], short, atol=2e-5)
    assert not long[:, start:].any()


def test_a_broadcast_copy_keeps_every_bit():
    column = np.array([[2**31 - 1], [2**24 + 1]], np.int32)
    copy = ng.broadcast_to(cpu(column), (2, 50)).copy()
    np.testing.assert_array_equal(copy.numpy(), np.broadcast_to(column, (2, 50)))


def test_batches_that_overlap_in_memory():
    a, rows = normal(3, 9, 1000), normal(1000, 400)
    b = np.lib.stride_tricks.as_strided(rows, (3, 1000, 140), (4 * 128, 4 * 400, 4))
    np.testing.assert_allclose((cpu(a) @ cpu(b)).numpy(), a.astype(float) @ b, atol=1e-3)
