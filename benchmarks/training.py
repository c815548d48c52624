"""Training through the public API and the command, beside PyTorch: steps, memory, whole runs."""

import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from common import Benchmark, Row, Settings, beside, seconds_per_call
from workloads import CONFIGS, least, pytorch_modes, pytorch_seconds

import nanogpt as ng

BATCHES = {"tiny": 12, "class": 32, "char": 64, "gpt2": 16, "odd": 7}
MEMORY_STEPS = 3


def step_seconds(trainer: ng.Trainer, batch: int, settings: Settings) -> float:
    config = trainer.model.config
    shape = 2, batch, config.block_size
    ids, targets = np.random.default_rng(0).integers(config.vocab_size, size=shape)
    wait = partial(ng.synchronize, settings.device)
    return seconds_per_call(partial(trainer.step, ids, targets), settings, wait)


def step(name: str, settings: Settings) -> Iterator[Row]:
    config = CONFIGS[name]
    batch = 1 if name == "gpt2" and not settings.gpu else BATCHES[name]
    ours = step_seconds(ng.Trainer(ng.GPT(config, device=settings.device)), batch, settings)
    times = pytorch_seconds(settings, "training_step", config, batch)
    peers = {peer: seconds * 1e3 for peer, seconds in times.items()}
    yield from beside(f"step, {name}, batch {batch}", "ms", ours * 1e3, peers)


def _resident_bytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition(f"{field}:")[2].split()[0])


def _our_memory(name: str, settings: Settings) -> int:
    """On the CPU, by how much the process grows after its imports."""
    config, before = CONFIGS[name], _resident_bytes("VmRSS")
    trainer = ng.Trainer(ng.GPT(config, device=settings.device), batch_size=BATCHES[name])
    tokens = np.random.default_rng(0).integers(config.vocab_size, size=100_000)
    history = trainer.fit(tokens, steps=MEMORY_STEPS, validation=None)
    return history[-1].memory if settings.gpu else _resident_bytes("VmHWM") - before


def _pytorch_memory(name: str, settings: Settings, compiled: bool) -> int:
    import torch
    import torch._dynamo  # which its optimisers import on first use
    import torch_gpt

    before = _resident_bytes("VmRSS")
    call = torch_gpt.training_step(CONFIGS[name], BATCHES[name], settings.gpu, compiled)
    for _ in range(MEMORY_STEPS):
        call()
    return torch.cuda.max_memory_allocated() if settings.gpu else _resident_bytes("VmHWM") - before


def _megabytes(measure: Callable[..., int], *args: Any) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as new_process:
        return new_process.submit(measure, *args).result() / 1e6


def memory(name: str, settings: Settings) -> Iterator[Row]:
    ours = _megabytes(_our_memory, name, settings)
    peers = {
        mode: _megabytes(_pytorch_memory, name, settings, compiled)
        for mode, compiled in pytorch_modes(settings).items()
    }
    yield from beside(f"peak training memory, {name}", "MB", ours, least(peers))


def whole_run(preset: str, settings: Settings) -> Iterator[Row]:
    """`nanogpt train` on Shakespeare, from process start to exit. `char` needs a GPU."""
    text = Path(os.environ.get("NANOGPT_TEST_DATA", ""), "data/tinyshakespeare.txt")
    if not text.exists() or (preset == "char" and not settings.gpu):
        return
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "nanogpt", "train", str(text), "--preset", preset]
        command += ["--device", settings.device, "-o", f"{folder}/model.zip"]
        start = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True)
        seconds = time.perf_counter() - start
    if done.returncode:
        raise RuntimeError(done.stderr)
    loss = re.findall(r"validation loss [\d.]+", done.stdout)[0]
    yield Row(f"start to {loss}, {preset}", "s", seconds)


BENCHMARKS: dict[str, Benchmark] = {
    **{f"train/{name}": partial(step, name) for name in BATCHES},
    "memory/class": partial(memory, "class"),
    **{f"shakespeare/{preset}": partial(whole_run, preset) for preset in ("tiny", "char")},
}
