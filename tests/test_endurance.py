"""Long use leaves memory flat; threads, forks and exits neither crash nor hang.

Vulkan gets a fiftieth of the rounds, as CI's driver is software, unless NANOGPT_TEST_LONG=1.
"""

import contextlib
import gc
import itertools
import math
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
from test_allocation_failures import CONFIG, IDS, KEPT_BLOCKS, LONG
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
    exact = system.small_blocks, system.device_objects
    return exact, system.large_blocks, system.library.process_bytes(), sys.getallocatedblocks()


def repeat_jobs(system, device, share):
    for job, count in ROUNDS.items():
        with tempfile.TemporaryDirectory() as folder:
            work, uses, counter = job(device, folder), [], itertools.count()
            for part in 0.2, 1:  # the first fills the caches
                rounds = PERIOD * math.ceil(part * count / share / PERIOD)
                for _ in range(rounds):
                    work(next(counter))
                uses.append(use(system, device))
        (exact, large, size, objects), (exact_after, large_after, size_after, objects_after) = uses
        print(job.__name__, rounds, *uses)
        assert exact_after == exact, (job, uses)
        assert large_after <= large + KEPT_BLOCKS, (job, uses)
        # Allocators keep a little for reuse, which is far less than an object for each round.
        assert size_after - size < 64 << 10, (job, uses)
        assert objects_after - objects < 100, (job, uses)


def test_memory_stays_flat(on_faulty_system, device):
    share = 1 if device == "cpu" or LONG else 50
    print(on_faulty_system(repeat_jobs, device, share, NANOGPT_VULKAN_VALIDATE=""))


def ways_to_read(model):
    shared, options = ng.Generator(model), {"max_tokens": 3, "seed": 0, "ignore_eos": True}
    return [
        lambda: sum(shared.generate("a", **options).tokens),
        lambda: sum(token.id for token in shared.stream("b", **options)),
        lambda: sum(ng.Generator(model).generate("c", **options).tokens),
        lambda: float(ng.max(model(IDS))),
        lambda: model.perplexity("abc abd"),
        lambda: model.embed("abc").sum(),
    ]


def on_eight_threads(uses):
    """Each thread makes every use, from a first one of its own."""
    start = threading.Barrier(8)

    def work(first):
        start.wait()
        results = {i: uses[i]() for i in np.roll(range(len(uses)), first)}
        return [results[i] for i in range(len(uses))]

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(work, range(8)))


def test_eight_threads_read_one_model(device):
    uses = ways_to_read(small_gpt(device))
    assert on_eight_threads(uses) == [[use() for use in uses]] * 8


def test_eight_threads_also_train_and_save_it(device, tmp_path):
    """Readers may see the weights of two steps at once, but steps and saves take turns."""
    model = small_gpt(device)
    trainer, alone = ng.Trainer(model), ng.Trainer(small_gpt(device))
    uses = [lambda: float(trainer.step(IDS, IDS)), lambda: trainer.save(tmp_path / "run.zip") or 0]
    assert np.isfinite(on_eight_threads(uses + ways_to_read(model))).all()
    saved = ng.Trainer.load(tmp_path / "run.zip", device)
    for other in alone, saved:
        while other.steps_done < 8:
            other.step(IDS, IDS)
        np.testing.assert_array_equal(other.model(IDS).numpy(), model(IDS).numpy())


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
