"""Options and smaller features on a shape that nothing is tuned to, each beside plain use.

The ratio shows what a feature costs, so that a slow path stands out.
"""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

from common import Benchmark, Row, Settings, seconds_per_call
from training import BATCHES, step_seconds
from workloads import CONFIGS

import nanogpt as ng

TEXT = "\n".join(topics.values())
NEW_TOKENS = 64
STEP_OPTIONS: dict[str, dict[str, Any]] = {
    "dropout": {"dropout": 0.1},
    "Muon": {"optimizer": "muon"},
    "accumulation": {"accumulation": 3},
    "checkpointing": {"gradient_checkpointing": True},
}
DECODING_OPTIONS: dict[str, dict[str, Any]] = {
    "top-p and penalty": {"top_p": 0.9, "repetition_penalty": 1.2},
    "a stop string": {"stop": "never said"},
    "probabilities": {"inspect": "probability"},
}


def _model(settings: Settings) -> ng.GPT:
    config = CONFIGS["odd"]
    return ng.GPT(config, ng.BPETokenizer.train(TEXT, config.vocab_size), settings.device)


def steps(settings: Settings) -> Iterator[Row]:
    model = _model(settings)

    def milliseconds(**options: Any) -> float:
        return 1e3 * step_seconds(ng.Trainer(model, **options), BATCHES["odd"], settings)

    plain = "our plain step", milliseconds()
    for name, options in STEP_OPTIONS.items():
        yield Row(f"step with {name}, odd", "ms", milliseconds(**options), *plain)
    model.create_lora("adapter")
    model.attach_lora("adapter")
    yield Row("step with LoRA, odd", "ms", milliseconds(), *plain)


def _rate(tokens: int, call: Callable[[], object], settings: Settings) -> float:
    return tokens / seconds_per_call(call, settings)


def decoding(settings: Settings) -> Iterator[Row]:
    generator = ng.Generator(_model(settings))
    length: dict[str, Any] = {"max_tokens": NEW_TOKENS, "ignore_eos": True}
    generate = partial(generator.generate, "The", **length)
    calls: dict[str, Callable[[], object]] = {
        name: partial(generate, **options) for name, options in DECODING_OPTIONS.items()
    }
    calls["streaming"] = lambda: list(generator.stream("The", **length))
    plain = "our plain decoding", _rate(NEW_TOKENS, generate, settings)
    for name, call in calls.items():
        yield Row(
            f"decoding with {name}, odd", "tokens/s", _rate(NEW_TOKENS, call, settings), *plain
        )
    beams = _rate(8, partial(generator.beam_search, "The", beams=8, max_tokens=8), settings)
    batch = _rate(8, partial(generator.generate_batch, ["The"] * 8, max_tokens=8), settings)
    yield Row("8 beams, odd", "steps/s", beams, "our 8 streams", batch)


def reading(settings: Settings) -> Iterator[Row]:
    model = _model(settings)
    assert model.tokenizer
    generator, ids = ng.Generator(model), model.tokenizer.encode(TEXT[:10_000])
    prompts = [ids[:length] for length in (10, 190, 25, 60, 5, 12, 40)]
    lines = [line for line in TEXT[:5000].splitlines() if line]
    calls: dict[str, tuple[int, Callable[[], object]]] = {
        "prompts of mixed lengths": (
            sum(map(len, prompts)),
            partial(generator.generate_batch, prompts, max_tokens=1),
        ),
        "embeddings": (
            sum(map(len, map(model.tokenizer.encode, lines))),
            lambda: model.embed(lines),
        ),
        "perplexity": (650, partial(model.perplexity, ids[:650])),
    }
    plain = "our one prompt", _rate(190, partial(generator.generate, ids[:190], 1), settings)
    for name, (tokens, call) in calls.items():
        yield Row(f"{name}, odd", "tokens/s", _rate(tokens, call, settings), *plain)


def files(settings: Settings) -> Iterator[Row]:
    model = _model(settings)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.zip")
        yield Row("saving, odd", "ms", 1e3 * seconds_per_call(partial(model.save, path), settings))
        load = partial(ng.load, path, settings.device)
        yield Row("loading, odd", "ms", 1e3 * seconds_per_call(load, settings))


BENCHMARKS: dict[str, Benchmark] = {
    f"features/{function.__name__}": function for function in (steps, decoding, reading, files)
}
