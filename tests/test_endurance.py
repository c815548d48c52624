"""Long use leaves memory flat; threads, forks and exits neither crash nor hang.

Vulkan gets a twentieth of the rounds, as CI's driver is software, unless NANOGPT_TEST_LONG=1.
"""

import contextlib
import gc
import os
import signal
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from faulty_system import on_faulty_system_fixture  # noqa: F401
from test_allocation_failures import CONFIG, IDS, LONG
from unet_fixtures import random_frame
from unet_formulas import random_network, tza_bytes

import nanogpt as ng

pytestmark = pytest.mark.one_tier
PERIOD = 10  # rounds, after which each job repeats its shapes


def small_gpt(device):
    return ng.GPT(CONFIG, ng.BPETokenizer.train("abc abd bcd " * 3, 20), device)


def small_unet(device):
    return ng.UNet(tza_bytes(random_network(1)), device)


def steps(device, folder):
    trainer = ng.Trainer(small_gpt(device))
    return lambda i: trainer.step(IDS, (IDS + i) % 53)


def generations(device, folder):
    generator = ng.Generator(small_gpt(device))

    def generate(i):
        prompt, options = "abc d"[: 1 + i % 5], {"max_tokens": 3, "seed": i, "ignore_eos": True}
        return (
            list(generator.stream(prompt, **options))
            if i % 2
            else generator.generate(prompt, **options)
        )

    return generate


def frames(device, folder):
    unet, image = small_unet(device), random_frame(50, 50)[0]
    # A period ends with sizes that flush the last ones from every cache.
    return lambda i: unet.denoise(
        image[: 1 + i * 7 % 47, : 1 + i % 43] if i % PERIOD < 5 else image[: 4 * (i % PERIOD), :9]
    )


def loads(device, folder):
    small_gpt(device).save(Path(folder, "model.zip"))
    return lambda i: ng.Generator(Path(folder, "model.zip"), device).generate("a", 1)


ROUNDS = {steps: 10_000, generations: 1000, frames: 1000, loads: 200}


def use(system, device):
    ng.synchronize(device)
    sys._clear_type_cache()
    gc.collect()
    # Each buffer on a device has a block on the host.
    exact = system.host_blocks, system.device_objects
    return exact, system.library.process_bytes(), sys.getallocatedblocks()


def repeat_jobs(system, device, share):
    for job, count in ROUNDS.items():
        with tempfile.TemporaryDirectory() as folder:
            work, uses = job(device, folder), []
            for rounds in max(PERIOD, count // share // 10 // PERIOD * PERIOD) * 2, count // share:
                for i in range(rounds):
                    work(i + PERIOD * len(uses))
                uses.append(use(system, device))
        (exact, size, objects), (exact_after, size_after, objects_after) = uses
        print(job.__name__, rounds, *uses)
        assert exact_after == exact, (job, uses)
        # Allocators keep a little for reuse, which is far less than an object for each round.
        assert size_after - size < 64 << 10, (job, uses)
        assert objects_after - objects < 100, (job, uses)


def test_memory_stays_flat(on_faulty_system, device):
    share = 1 if device == "cpu" or LONG else 20
    print(on_faulty_system(repeat_jobs, device, share, NANOGPT_VULKAN_VALIDATE=""))


def test_eight_threads_on_one_model(device, tmp_path):
    model = small_gpt(device)
    trainer, shared, start = ng.Trainer(model), ng.Generator(model), threading.Barrier(8)
    uses = [
        lambda: float(trainer.step(IDS, IDS)),
        lambda: len(shared.generate("a", 3, ignore_eos=True).tokens),
        lambda: len(list(shared.stream("b", max_tokens=3, ignore_eos=True))),
        lambda: len(ng.Generator(model).generate("c", 3, ignore_eos=True).tokens),
        lambda: float(ng.max(model(IDS))),
        lambda: model.perplexity("abc abd"),
        lambda: trainer.save(tmp_path / "run.zip") or 1,
        lambda: model.embed("abc").sum(),
    ]

    def work(first):
        start.wait()
        return [use() for use in uses[first:] + uses[:first]]

    with ThreadPoolExecutor(8) as pool:
        assert np.isfinite(list(pool.map(work, range(8)))).all()
    alone = ng.Trainer(small_gpt(device))
    for _ in range(8):
        alone.step(IDS, IDS)
    np.testing.assert_array_equal(model(IDS).numpy(), alone.model(IDS).numpy())
    assert ng.Trainer.load(tmp_path / "run.zip", "cpu").steps_done <= 8


def fork_after_use(system, device):
    model, unet, image = small_gpt(device), small_unet(device), random_frame(9, 9)[0]
    trainer, generator = ng.Trainer(model, 2), ng.Generator(model)
    uses = [
        lambda: trainer.start(IDS.ravel().repeat(9), 2, validation=None).wait().loss,
        lambda: [token.id for token in generator.stream("a", max_tokens=3, seed=0)],
        lambda: unet.denoise(image).tolist(),
    ]
    for use in uses:
        use()
    sys.stdout.flush()
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
    else:
        signal.alarm(300)
    for use in uses:
        try:
            print(use())
        except ng.DeviceError as error:
            print("'spawn'" in str(error))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_goes_on_or_is_told_to_spawn(on_faulty_system, device):
    lines = on_faulty_system(fork_after_use, device, NANOGPT_THREADS="2").splitlines()
    assert len(lines) == 6
    assert lines[:3] == (lines[3:] if device == "cpu" else ["True"] * 3)


def exit_while_busy(system, device):
    def forever(work, started):
        with contextlib.suppress(ng.DeviceError):  # the device closes under it
            while True:
                work()
                started.set()

    model, unet, image = small_gpt(device), small_unet(device), random_frame(9, 9)[0]
    x, training = ng.ones((200, 200), device=device), threading.Event()
    trainer, callbacks = ng.Trainer(model, 2), [lambda entry: training.set()]
    trainer.start(IDS.ravel().repeat(9), 10**9, validation=None, callbacks=callbacks)
    training.wait()
    next(iter(ng.Generator(small_gpt(device)).submit("a", max_tokens=10**9, ignore_eos=True)))
    for work in lambda: unet.denoise(image), lambda: x @ x:
        started = threading.Event()
        threading.Thread(target=forever, args=(work, started), daemon=True).start()
        started.wait()
    print("leaving")


def test_exit_while_threads_train_generate_and_denoise(on_faulty_system, device):
    assert on_faulty_system(exit_while_busy, device, NANOGPT_THREADS="2") == "leaving\n"


@pytest.mark.parametrize("shape", [(2**31,), (2**16, 2**15 + 1), (2**40, 2**40)])
def test_a_tensor_of_2_to_the_31_elements_is_refused(device, shape):
    one, side = ng.ones((1, 1), device=device), ng.ones((2**16, 1), device=device)
    for make in (
        lambda: ng.zeros(shape, device=device),
        lambda: ng.broadcast_to(one[0], shape),
        lambda: side @ side.T,
        lambda: side + side.T,
        lambda: ng.asarray(np.broadcast_to(np.float32(1), (2**16, 2**16)), device=device),
    ):
        with pytest.raises(ng.OutOfMemoryError, match=r"fewer than 2\^31 elements"):
            make()
