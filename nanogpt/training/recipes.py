"""Model shapes and ways to train them: named ones, and one chosen to suit data and device."""

import math
from dataclasses import dataclass, replace

from ..config import GPTConfig


@dataclass(frozen=True)
class Recipe:
    """With `bpe`, the config's vocabulary size is the aim of a BPE tokeniser."""

    config: GPTConfig
    bpe: bool
    steps: int
    batch_size: int
    optimizer: str
    learning_rate: float
    weight_decay: float
    dropout: float


def _shape(layers: int, heads: int, width: int, context: int, vocabulary: int = 80) -> GPTConfig:
    return GPTConfig(
        n_layer=layers, n_head=heads, n_embd=width, block_size=context, vocab_size=vocabulary
    )


_GPT2 = replace(_shape(12, 12, 768, 1024, 50257), arch="gpt2")
PRESETS = {
    "tiny": Recipe(_shape(4, 4, 128, 64), False, 230, 24, "muon", 8e-3, 0.1, 0.0),
    "class": Recipe(_shape(6, 4, 256, 128, 2000), True, 400, 32, "muon", 6e-3, 1.0, 0.1),
    "char": Recipe(_shape(6, 6, 384, 256), False, 360, 64, "muon", 6e-3, 1.0, 0.1),
    "gpt2": Recipe(_GPT2, True, 5000, 16, "muon", 2e-3, 0.1, 0.0),
}

# Shapes to choose from, smallest first, each with its batch size and peak learning rate.
_LADDER = [
    (_shape(2, 2, 64, 32), 16, 1e-2),
    (_shape(4, 4, 128, 64), 24, 8e-3),
    (_shape(6, 4, 256, 128), 32, 6e-3),
    (_shape(6, 6, 384, 256), 64, 6e-3),
    (_shape(8, 8, 512, 256), 64, 4e-3),
]
# FLOPs to spend on a megabyte, by the kind of device. More text gets more, by its square root.
_BUDGET = {"cpu": 4e12, "software": 2e11, "integrated": 3e13, "discrete": 5e14}
_BPE_SIZES = [(20e6, 8000), (3e6, 2000)]  # from so many characters on
_CHARACTERS_PER_BPE_TOKEN = 3
_MOST_EPOCHS, _LEAST_STEPS = 7, 200
_MOST_EPOCHS_OF_SMALLEST = 20  # it is too small to memorise much
_MOST_PARAMETERS_PER_TOKEN = 20  # beyond this a model mostly memorises
_LEAST_SEEN_PER_PARAMETER = 0.6  # below this a smaller model gets further on the same budget


def preset_of(config: GPTConfig) -> str | None:
    """The preset that has this shape."""
    shapes = {replace(r.config, vocab_size=config.vocab_size): name for name, r in PRESETS.items()}
    return shapes.get(config)


def choose_recipe(characters: int, device_kind: str, steps: int | None = None) -> Recipe:
    """The largest model that the data can feed and the device can train in reasonable time."""
    vocabulary = next((size for least, size in _BPE_SIZES if characters >= least), None)
    tokens = characters / (_CHARACTERS_PER_BPE_TOKEN if vocabulary else 1)
    budget = _BUDGET[device_kind] * math.sqrt(min(max(characters / 1e6, 1), 100))
    chosen = None
    for shape, batch_size, rate in _LADDER:
        config = replace(shape, vocab_size=vocabulary or shape.vocab_size)
        size = config.parameter_count
        affordable = budget / (6 * size)
        if chosen and (
            size > _MOST_PARAMETERS_PER_TOKEN * tokens
            or affordable < _LEAST_SEEN_PER_PARAMETER * size
        ):
            break
        seen = min(affordable, tokens * (_MOST_EPOCHS if chosen else _MOST_EPOCHS_OF_SMALLEST))
        count = steps or max(int(round(seen / (batch_size * config.block_size), -1)), _LEAST_STEPS)
        repeats = count * batch_size * config.block_size > 3 * tokens
        decay, dropout = (1.0, 0.1) if repeats else (0.1, 0.0)
        chosen = Recipe(config, bool(vocabulary), count, batch_size, "muon", rate, decay, dropout)
    assert chosen
    return chosen
