"""Training steps and generation through the public API, beside PyTorch."""

import dataclasses
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from common import Benchmark, Row, Settings, seconds_per_call

import nanogpt as ng
from nanogpt.training import PRESETS

CONFIGS = {name: preset.config for name, preset in PRESETS.items()}
BATCHES = {"tiny": 12, "class": 32, "char": 64, "gpt2": 16, "odd": 7}
CONFIGS["odd"] = dataclasses.replace(
    CONFIGS["class"], n_embd=320, n_head=5, block_size=200, vocab_size=3001
)
NEW_TOKENS = 128


def pytorch(settings: Settings, make: str, *args: Any) -> tuple[str, float | None]:
    """The name and the seconds per call of PyTorch's faster mode."""
    if settings.peers == "none":
        return "", None
    import torch_gpt

    modes = {"PyTorch eager": False}
    if settings.peers == "best":
        modes["PyTorch compiled" + ", one CUDA graph" * settings.gpu] = True
    times = {}
    for mode, compiled in modes.items():
        call = getattr(torch_gpt, make)(*args, settings.gpu, compiled)
        times[mode] = seconds_per_call(call, settings, torch_gpt.wait)
    return min(times.items(), key=lambda item: item[1])


def train(name: str, settings: Settings) -> Iterator[Row]:
    config = CONFIGS[name]
    batch = 1 if name == "gpt2" and not settings.gpu else BATCHES[name]
    trainer = ng.Trainer(ng.GPT(config, device=settings.device))
    shape = 2, batch, config.block_size
    ids, targets = np.random.default_rng(0).integers(config.vocab_size, size=shape)
    wait = partial(ng.synchronize, settings.device)
    ours = seconds_per_call(partial(trainer.step, ids, targets), settings, wait)
    del trainer
    peer, seconds = pytorch(settings, "training_step", config, batch)
    yield Row(f"step, {name}, batch {batch}", "ms", ours * 1e3, peer, seconds and seconds * 1e3)


def _generator(name: str, settings: Settings, weights: str | None = None) -> ng.Generator:
    model = ng.GPT(CONFIGS[name], device=settings.device)
    if weights:
        model.quantize(weights)
    return ng.Generator(model)


def _rate(work: str, name: str, settings: Settings, call: Callable[[], object], *sizes: int) -> Row:
    """`sizes` are the streams, the tokens in a pass, and the passes."""
    tokens = int(np.prod(sizes))
    ours = seconds_per_call(call, settings)
    peer, seconds = pytorch(settings, "generation", CONFIGS[name], *sizes)
    return Row(work, "tokens/s", tokens / ours, peer, seconds and tokens / seconds)


def decode(name: str, settings: Settings) -> Iterator[Row]:
    call = partial(_generator(name, settings).generate, [0], NEW_TOKENS)
    yield _rate(f"decoding, {name}", name, settings, call, 1, 1, NEW_TOKENS)


def decode_quantised(name: str, weights: str, settings: Settings) -> Iterator[Row]:
    call = partial(_generator(name, settings, weights).generate, [0], NEW_TOKENS)
    rate = NEW_TOKENS / seconds_per_call(call, settings)
    yield Row(f"decoding, {name}, {weights} weights", "tokens/s", rate)


def prompt(name: str, length: int, settings: Settings) -> Iterator[Row]:
    call = partial(_generator(name, settings).generate, list(range(length)), 1)
    yield _rate(f"prompt of {length}, {name}", name, settings, call, 1, length, 1)


def streams(name: str, count: int, settings: Settings) -> Iterator[Row]:
    generate = _generator(name, settings).generate_batch
    call = partial(generate, [[0]] * count, max_tokens=NEW_TOKENS)
    yield _rate(f"{count} streams, {name}", name, settings, call, count, 1, NEW_TOKENS)


def start_up(name: str, settings: Settings) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "model.zip"))
        ng.GPT(CONFIGS[name], device="cpu").save(path)
        code = f"import nanogpt as ng; ng.Generator({path!r}, {settings.device!r}).generate([0], 1)"
        call = partial(subprocess.run, [sys.executable, "-c", code], check=True)
        yield Row(f"start to first token, {name}", "ms", seconds_per_call(call, settings) * 1e3)


BENCHMARKS: dict[str, Benchmark] = {
    **{f"train/{name}": partial(train, name) for name in CONFIGS},
    **{f"decode/{name}": partial(decode, name) for name in ("class", "gpt2", "odd")},
    **{f"decode/gpt2-{kind}": partial(decode_quantised, "gpt2", kind) for kind in ("fp16", "int8")},
    "prompt/gpt2": partial(prompt, "gpt2", 512),
    "streams/gpt2": partial(streams, "gpt2", 32),
    "start/class": partial(start_up, "class"),
}
