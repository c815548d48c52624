"""Generation through the public API, beside PyTorch and, on the CPU, llama.cpp."""

import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from common import Benchmark, Row, Settings, beside, seconds_per_call
from products import seconds_and_bandwidth
from workloads import CONFIGS, pytorch_seconds

import nanogpt as ng

NEW_TOKENS = 128
BYTES_PER_WEIGHT = {"": 4, "fp16": 2, "int8": 1 + 4 / 64}  # by quantisation; int8 has scales


def _generator(name: str, settings: Settings, weights: str = "") -> ng.Generator:
    model = ng.GPT(CONFIGS[name], device=settings.device)
    if weights:
        model.quantize(weights)
    return ng.Generator(model)


def _peer_rates(
    name: str, weights: str, settings: Settings, streams: int, length: int, passes: int
) -> dict[str, float]:
    """Tokens a second, with `length` of them from each stream in a pass."""
    config, times = CONFIGS[name], {}
    if not weights and config.arch != "llama":
        times |= pytorch_seconds(settings, "generation", config, streams, length, passes)
    if streams == 1 and not settings.gpu and all(map(settings.has_peer, ("llama_cpp", "gguf"))):
        import llama_gpt

        times |= llama_gpt.seconds(config, weights, length, passes, settings)
    return {peer: streams * length * passes / seconds for peer, seconds in times.items()}


def _bytes_per_token(config: ng.GPTConfig, weights: str) -> float:
    """The matrices, and the mean length of a float32 KV cache."""
    shapes = config.tensor_shapes()
    shapes.pop("positional_embedding", None)
    matrices = sum(math.prod(shape) for shape in shapes.values() if len(shape) == 2)
    cache = 2 * config.n_layer * config.kv_heads * config.head_size * NEW_TOKENS / 2
    return BYTES_PER_WEIGHT[weights] * matrices + 4 * cache


def decode(name: str, weights: str, settings: Settings) -> Iterator[Row]:
    work = f"decoding, {name}" + f", {weights} weights" * bool(weights)
    call = partial(_generator(name, settings, weights).generate, [0], NEW_TOKENS)
    if name in ("gpt2", "smollm2") and not settings.gpu:
        seconds, bandwidth = seconds_and_bandwidth(call, settings)
        read = NEW_TOKENS * _bytes_per_token(CONFIGS[name], weights) / 1e9
        yield Row(work, "GB/s", read / seconds, "memory bandwidth", bandwidth)
    else:
        seconds = seconds_per_call(call, settings)
    ours = NEW_TOKENS / seconds
    yield from beside(
        work, "tokens/s", ours, _peer_rates(name, weights, settings, 1, 1, NEW_TOKENS)
    )


def prompt(name: str, length: int, settings: Settings) -> Iterator[Row]:
    call = partial(_generator(name, settings).generate, list(range(length)), 1)
    ours = length / seconds_per_call(call, settings)
    peers = _peer_rates(name, "", settings, 1, length, 1)
    yield from beside(f"prompt of {length}, {name}", "tokens/s", ours, peers)


def streams(name: str, count: int, settings: Settings) -> Iterator[Row]:
    generator = _generator(name, settings)
    call = partial(generator.generate_batch, [[0]] * count, max_tokens=NEW_TOKENS)
    ours = count * NEW_TOKENS / seconds_per_call(call, settings)
    one = seconds_per_call(partial(generator.generate, [0], NEW_TOKENS), settings)
    peers = {"our one stream": NEW_TOKENS / one}
    peers |= _peer_rates(name, "", settings, count, 1, NEW_TOKENS)
    yield from beside(f"{count} streams, {name}", "tokens/s", ours, peers)


def start_up(name: str, settings: Settings) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "model.zip"))
        ng.GPT(CONFIGS[name], device="cpu").save(path)
        code = f"import nanogpt as ng; ng.Generator({path!r}, {settings.device!r}).generate([0], 1)"
        # An installed package has its bytecode compiled.
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
        call = partial(subprocess.run, [sys.executable, "-c", code], env=env, check=True)
        yield Row(f"start to first token, {name}", "ms", seconds_per_call(call, settings) * 1e3)


BENCHMARKS: dict[str, Benchmark] = {
    **{
        f"decode/{name}" + f"-{weights}" * bool(weights): partial(decode, name, weights)
        for name in ("class", "gpt2", "smollm2")
        for weights in BYTES_PER_WEIGHT
    },
    "decode/odd": partial(decode, "odd", ""),
    **{f"prompt/{name}": partial(prompt, name, 512) for name in ("gpt2", "smollm2")},
    "streams/gpt2": partial(streams, "gpt2", 32),
    "start/class": partial(start_up, "class"),
}
