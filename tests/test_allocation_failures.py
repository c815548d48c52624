"""Each allocation of the extension fails in turn, on the host and on the device.

A job makes each of its calls through `do`, which repeats a call until no allocation in it fails. So
a failed call must raise OutOfMemoryError and spoil nothing: the job must end with the results of an
undisturbed run, and with as many blocks of memory and Vulkan objects.

A software driver compiles slowly, so Vulkan gets fewer jobs, and of the commands that a call makes
from one place only the first two fail, unless NANOGPT_TEST_LONG=1.
"""

import gc
import itertools
import os
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest
from faulty_system import on_faulty_system_fixture  # noqa: F401
from small_models import TEXT
from unet_fixtures import random_frame
from unet_formulas import random_network, tza_bytes

import nanogpt as ng

LONG = os.environ.get("NANOGPT_TEST_LONG") == "1"
KEPT_BLOCKS = 16  # by csrc/cpu/memory.c
CONFIG = ng.GPTConfig(vocab_size=53, block_size=8, n_layer=1, n_head=2, n_embd=16)
IDS = np.arange(16).reshape(2, 8)


def weights(do, model):
    return [do(t.numpy).copy() for t in model.parameters().values()]


def trained(do, trainer, steps):
    """A step may fail after its update, while it copies the loss, and `steps_done` then says so."""
    for step in range(steps):
        do(lambda step=step: trainer.steps_done > step or trainer.step(IDS, IDS + 1))
    return trainer.steps_done, weights(do, trainer.model)


def training(do, device):
    model = do(ng.GPT, CONFIG, device=device)
    return trained(do, do(ng.Trainer, model, dropout=0.1), 2)


def training_in_parts(do, device):
    model = do(ng.GPT, CONFIG, device=device)
    return trained(do, do(ng.Trainer, model, accumulation=2), 1)


def training_with_muon(do, device):
    model = do(ng.GPT, CONFIG, device=device)
    return trained(do, do(ng.Trainer, model, optimizer="muon", gradient_checkpointing=True), 1)


def generation(do, device):
    model = do(ng.GPT, CONFIG, device=device)
    generator = do(ng.Generator, model)
    return (
        do(generator.generate, [1, 2, 3], 3, top_k=5, seed=0).tokens,
        do(lambda: [token.id for token in generator.stream([4, 5, 6], max_tokens=2, seed=0)]),
    )


def searching(do, device):
    model = do(ng.GPT, CONFIG, device=device)
    do(model.quantize, "int8" if device == "cpu" else "fp16")
    return [beam.tokens for beam in do(ng.Generator(model).beam_search, [1, 2], 2, 2)]


def loading(do, device):
    model = do(ng.GPT, CONFIG, device=device)
    do(model.create_lora, "a", rank=2)
    do(model.attach_lora, "a")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.zip")
        do(do(ng.Trainer, model).save, path)
        trainer = do(ng.Trainer.load, path, device)
        assert [p.name for p in path.parent.iterdir()] == [path.name]
        return weights(do, trainer.model), path.read_bytes()


def denoising(do, device):
    unet = do(ng.UNet, tza_bytes(random_network(3)), device)
    return do(unet.denoise, *random_frame(9, 20))


def tokenising(do, device):
    tokenizers = [do(ng.CharTokenizer.train, TEXT), do(ng.BPETokenizer.train, TEXT, 60)]
    return [(t.vocab, do(t.encode, TEXT)) for t in tokenizers]


def tensors(do, device):
    def function(x, w):
        y = ng.nn.gelu(x @ w.T)[1:].reshape(2, -1)
        return ng.sum(ng.max(ng.exp(y), axis=1)) + ng.sum(ng.nn.rms_norm(x))

    def gradients():
        x, w = (ng.asarray(a, device=device, requires_grad=True) for a in values)
        function(x, w).backward()
        return x.grad.to("cpu").numpy(), w.grad.numpy()

    values = np.random.default_rng(0).random((2, 5, 6), np.float32)
    compiled, x = ng.compile(function), do(ng.asarray, values[0], device=device)
    large = do(ng.asarray, np.arange(1 << 18, dtype=np.int32), device=device)
    return (
        do(gradients),
        [do(float, do(compiled, x, x)) for _ in range(3)],
        do(lambda: np.from_dlpack(large.to("cpu")).sum()),
    )


DIFFERENTIABLE = [
    lambda x: ng.where(x > 0.5, ng.sin(x) ** 2, -x),
    lambda x: ng.var(x, axis=0) + ng.logsumexp(x) + ng.prod(x, axis=0),
    lambda x: ng.cumulative_sum(x, axis=1),
    lambda x: ng.sort(x, axis=0),
    lambda x: x[[1, 1, 3], ::-2],
    lambda x: x[x > 0.5],
    lambda x: ng.segment_sum(x, [0, 1, 1, 0, 2, 2], 3),
    lambda x: ng.concat([x, x.T]),
    lambda x: ng.einsum("ij,kj->ik", x, x),
    lambda x: ng.nn.softmax(x),
    lambda x: ng.nn.conv2d(x.reshape(1, 1, 6, 6), x.reshape(4, 1, 3, 3), stride=2, padding=1),
    lambda x: ng.nn.max_pool2d(x.reshape(1, 1, 6, 6), 2) + ng.nn.avg_pool2d(x[None, None], 2),
]
OTHERS = [
    lambda x: ng.unique_values((x * 4).astype("int64")),
    lambda x: ng.argmax(x, axis=0) + ng.searchsorted(ng.sort(x[0]), x[1]),
    lambda x: ng.fft.fft(x.astype("complex64")),
    lambda x: ng.linalg.qr(x[:3, :2]).R,
    lambda x: ng.image.resize(x[..., None], (4, 9)),
    lambda x: ng.random.default_rng(0).normal(size=5, device=x.device),
]


def tensor_library(do, device):
    def gradient(function):
        x = ng.asarray(values, device=device, requires_grad=True)
        ng.sum(function(x) * 2).backward()
        return x.grad.numpy()

    def value(function):
        return function(ng.asarray(values, device=device)).numpy()

    values = np.random.default_rng(0).random((6, 6), np.float32)
    return [do(gradient, f) for f in DIFFERENTIABLE] + [do(value, f) for f in OTHERS]


JOBS = [training_in_parts, generation, loading, denoising, tensors]
MORE_JOBS = [tokenising, training, training_with_muon, searching, tensor_library]


def undisturbed(function, *arguments, **options):
    return function(*arguments, **options)


def disturbed(system, job, device):
    steps = itertools.count()

    def do(function, *arguments, **options):
        system.step = next(steps)
        while True:
            system.library.begin_attempt()
            try:
                return function(*arguments, **options)
            except ng.OutOfMemoryError:
                assert not system.armed, "nothing failed"
            finally:
                system.library.end_attempt()

    return job(do, device)


def use(system, device):
    ng.synchronize(device)
    gc.collect()
    return system.small_blocks, system.device_objects


def sweep(system, device, *names):
    system.most_alike = 10**9 if LONG else 2
    for job in map(globals().get, names):
        system.library.forget_failures()
        system.lasting = False
        start, results = system.failures, set()
        # A call that gets over a failure has not met the later ones yet.
        for before in iter(lambda: system.failures, None):
            results.add(pickle.dumps(disturbed(system, job, device)))
            if system.failures == before:
                break
        assert results == {pickle.dumps(job(undisturbed, device))}, job
        # Now that the caches are full, whatever else stays is a leak.
        settled, large, first = use(system, device), system.large_blocks, system.failures
        system.library.forget_failures()
        system.lasting = True
        assert {pickle.dumps(disturbed(system, job, device))} == results, job
        assert use(system, device) == settled, job
        assert system.large_blocks <= large + KEPT_BLOCKS, job
        assert system.failures > first + 5, job
        print(job.__name__, first - start, system.failures - first)


@pytest.mark.one_tier
def test_each_allocation_may_fail(on_faulty_system, device):
    jobs = JOBS + MORE_JOBS if device == "cpu" or LONG else JOBS
    print(on_faulty_system(sweep, device, *(job.__name__ for job in jobs)))
