"""ng.train: from data to a trained model in one call."""

import contextlib
import dataclasses
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..config import GPTConfig
from ..device import open_device
from ..model import GPT
from ..tokenizers import BPETokenizer, CharTokenizer, Tokenizer
from .data import Data, read_documents, texts_of
from .trainer import Trainer

ENOUGH_FOR_CHAR = 500_000  # characters, below which that preset only memorises


@dataclass(frozen=True)
class Preset:
    """A shape, and a way to train it. With `bpe` its vocabulary size is the tokeniser's aim."""

    config: GPTConfig
    bpe: bool
    steps: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    dropout: float


def _shape(layers: int, heads: int, width: int, context: int, vocabulary: int) -> GPTConfig:
    return GPTConfig(
        n_layer=layers, n_head=heads, n_embd=width, block_size=context, vocab_size=vocabulary
    )


_GPT2 = dataclasses.replace(_shape(12, 12, 768, 1024, 50257), arch="gpt2")
PRESETS = {
    "tiny": Preset(_shape(4, 4, 128, 64, 80), False, 1000, 12, 2e-3, 0.1, 0.0),
    "class": Preset(_shape(6, 4, 256, 128, 2000), True, 800, 32, 2e-3, 1.0, 0.1),
    "char": Preset(_shape(6, 6, 384, 256, 80), False, 1000, 64, 2e-3, 1.0, 0.1),
    "gpt2": Preset(_GPT2, True, 5000, 16, 6e-4, 0.1, 0.0),
}


def train(
    data: Data,
    steps: int | None = None,
    *,
    preset: str | None = None,
    tokenizer: Tokenizer | None = None,
    device: str | None = None,
    precision: str = "auto",
    seed: int = 0,
    progress: bool = True,
    **options: Any,
) -> GPT:
    """Trains a tokeniser and a new model, validating on the last tenth of the data.

    Ctrl-C ends the training early; the model is still returned, with `history.interrupted` set.

    Args:
        data: A path, or a list of paths, texts or conversations, or an array of token ids.
        steps: By default the preset's.
        preset: "tiny", "class", "char" or "gpt2". By default "char" on a GPU with half a million
            characters or more, and otherwise "tiny".
        tokenizer: By default one is trained on the data.
        progress: Whether to show the model's shape and a progress bar, on standard error.
        options: Arguments of `Trainer`, in place of the preset's.
    """
    if preset is not None and preset not in PRESETS:
        raise ValueError(f"preset must be one of {', '.join(PRESETS)}, not {preset!r}")
    device = open_device(device).id
    documents = read_documents(data)
    size = (
        documents.size if isinstance(documents, np.ndarray) else sum(map(len, texts_of(documents)))
    )
    if not size:
        raise ValueError("the training data is empty")
    recipe = PRESETS[preset or ("char" if device != "cpu" and size >= ENOUGH_FOR_CHAR else "tiny")]

    if isinstance(documents, np.ndarray):
        vocab_size = tokenizer.vocab_size if tokenizer else int(documents.max()) + 1
    else:
        if tokenizer is None and recipe.bpe:
            tokenizer = BPETokenizer.train(texts_of(documents), recipe.config.vocab_size)
        tokenizer = tokenizer or CharTokenizer.train(texts_of(documents))
        vocab_size = tokenizer.vocab_size
    config = dataclasses.replace(recipe.config, vocab_size=vocab_size)
    model = GPT(config, tokenizer, device, precision, seed)
    names = "batch_size", "learning_rate", "weight_decay", "dropout"
    trainer = Trainer(model, seed=seed, **{name: getattr(recipe, name) for name in names} | options)
    if progress:
        print(model, file=sys.stderr)
    with contextlib.suppress(KeyboardInterrupt):
        model.history.interrupted = True  # until fit replaces the history
        trainer.fit(documents, recipe.steps if steps is None else steps, progress=progress)
    return model
