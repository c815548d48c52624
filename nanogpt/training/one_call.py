"""ng.train and ng.finetune: from data to a trained model in one call."""

import dataclasses
import math
import sys
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..arguments import integer
from ..data import Data, Documents, as_documents
from ..device import describe, open_device
from ..errors import UnknownCharacterWarning
from ..files.sources import Source
from ..history import History
from ..model import GPT
from ..model.gpt import as_model
from ..tokenizers import BPETokenizer, CharTokenizer, Tokenizer
from .options import StepOptions
from .plan import MOST_STEPS
from .recipes import PRESETS, Recipe, choose_recipe
from .trainer import Trainer

_TRAINER_ARGUMENTS = {field.name for field in dataclasses.fields(StepOptions)}
_TRAINER_ARGUMENTS |= {"batch_size", "learning_rate", "trainable", "communicator"}
_RECIPE_ARGUMENTS = "batch_size", "optimizer", "learning_rate", "weight_decay", "dropout"
ADAMW_RATE_SHARE = 0.3  # of a recipe's rate for Muon
# SGD's decay passes through its momentum, where a recipe's would soon wipe out the weights.
SGD_RECIPE = {"learning_rate": 0.1, "weight_decay": 0.0}
MOST_VALIDATED = 1_000_000  # characters

# Fine-tuning.
EPOCHS, FEWEST_STEPS, BATCH_SIZE = 3, 20, 4
SHORTEST_CONTEXT, LONGEST_CONTEXT = 64, 512
MOST_MEASURED = 500_000  # characters: more give enough steps with the longest context
LORA_RATE, FULL_RATE = 1e-3, 1e-4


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
    """Trains a tokeniser and a new model, and returns it as it was when it validated best.

    Ctrl-C ends the training early; the model is still returned, with `history.interrupted` set.

    Args:
        data: Paths of files or folders, texts, conversations, or an array of token ids.
        steps: By default the recipe's.
        preset: "tiny", "class", "char" or "gpt2". By default the shape, the tokeniser and the
            recipe are chosen to suit the data and the device.
        tokenizer: By default one is trained on the data.
        progress: Whether to show those choices and a progress bar, on standard error.
        options: Arguments of `Trainer` and `Trainer.fit`, in place of the recipe's.
    """
    if preset is not None and preset not in PRESETS:
        raise ValueError(f"preset must be one of {', '.join(PRESETS)}, not {preset!r}")
    steps = None if steps is None else integer("steps", steps, 1, MOST_STEPS)
    device = open_device(device).id
    documents, size = _read(data)
    recipe = PRESETS[preset] if preset else choose_recipe(size, describe(device).kind, steps)
    if documents.ids is None:
        tokenizer = tokenizer or _train_tokenizer(documents, recipe)
    vocab_size = tokenizer.vocab_size if tokenizer else int(np.max(np.asarray(documents.ids))) + 1
    config = dataclasses.replace(recipe.config, vocab_size=vocab_size)

    defaults = {name: getattr(recipe, name) for name in _RECIPE_ARGUMENTS} | {"seed": seed}
    if options.get("optimizer") == "adamw":
        defaults["learning_rate"] *= ADAMW_RATE_SHARE
    elif options.get("optimizer") == "sgd":
        defaults |= SGD_RECIPE
    if not _has_budget(steps, options):
        steps = recipe.steps
    model = GPT(config, tokenizer, device, precision, seed)
    return _fit(model, documents, size, steps, progress, defaults | options)


def finetune(
    model: GPT | Source,
    data: Data,
    steps: int | None = None,
    *,
    lora: str | None = None,
    rank: int | None = None,
    alpha: float | None = None,
    variables: str | Iterable[str] | None = None,
    device: str | None = None,
    precision: str = "auto",
    progress: bool = True,
    **options: Any,
) -> GPT:
    """Trains a model further, in place, and returns it. Ctrl-C acts as in `train`.

    Of conversations, only the assistant's replies are learnt.

    Args:
        model: A GPT, or anything that `ng.load` opens with `device` and `precision`.
        steps: By default three epochs, or as many as make about twenty steps.
        lora: The name of an adapter to train and leave attached. If the model lacks it, it is
            made with `rank` (8), `alpha` (16) and `variables` (all the blocks' matrices). Without
            one, the model's own weights train.
        options: Arguments of `Trainer`, such as `trainable="last-layer"`, and of `Trainer.fit`.
    """
    if variables is not None:
        variables = [variables] if isinstance(variables, str) else list(variables)
    settings = {"rank": rank, "alpha": alpha, "variables": variables}
    settings = {name: value for name, value in settings.items() if value is not None}
    if settings and lora is None:
        raise ValueError(f"{next(iter(settings))} is for an adapter; name one with lora")
    documents, size = _read(data)
    model = as_model(model, device, precision)
    if lora is None:
        model.detach_lora()
    else:
        _attach(model, lora, settings, options.get("seed", 0))
    lengths = _lengths(model, documents, size)
    context = min(model.config.block_size, _context_for(lengths))
    defaults = {
        "batch_size": BATCH_SIZE,
        "learning_rate": FULL_RATE if lora is None else LORA_RATE,
        "betas": (0.9, 0.95),
        "weight_decay": 0.0,
        "context": context,
    }
    if not _has_budget(steps, options):
        defaults["epochs"] = _epochs_for(lengths, context)
    return _fit(model, documents, size, steps, progress, defaults | options)


def _attach(model: GPT, name: str, settings: dict[str, Any], seed: int) -> None:
    if name not in model.list_loras():
        defaults: dict[str, Any] = {"variables": "block_*", "seed": seed}
        model.create_lora(name, **defaults | settings)
    for key, value in settings.items():
        if (present := getattr(model._lora(name), key)) != value:
            raise ValueError(f"the adapter {name!r} exists with {key} {present}, not {value}")
    model.attach_lora(name)


def _lengths(model: GPT, documents: Documents, size: int) -> list[int]:
    """Of the documents, in tokens. Much data is not measured, and counts as one document."""
    if size > MOST_MEASURED or documents.ids is not None or not model.tokenizer:
        return [size]
    tokenizer = model.tokenizer
    if documents.has_conversations and not tokenizer.can_chat:
        tokenizer = tokenizer.for_chat()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UnknownCharacterWarning)  # training will report them
        return [
            len(tokenizer.encode(d) if isinstance(d, str) else tokenizer.encode_conversation(d)[0])
            for d in documents
        ]


def _context_for(lengths: list[int]) -> int:
    """A few short documents would fill only a few long windows."""
    return min(max(1 << max(lengths).bit_length(), SHORTEST_CONTEXT), LONGEST_CONTEXT)


def _epochs_for(lengths: list[int], context: int) -> float:
    """A handful of steps would leave a model half way, and worse than it was."""
    windows = max(sum(lengths) / context, 1)
    return max(EPOCHS, math.ceil(FEWEST_STEPS * BATCH_SIZE / windows))


def _read(data: Data) -> tuple[Documents, int]:
    documents = as_documents(data)
    size = documents.size()
    if not size:
        raise ValueError(f"{documents.name} is empty")
    return documents, size


def _train_tokenizer(documents: Documents, recipe: Recipe) -> Tokenizer:
    characters = CharTokenizer.train(documents.texts())
    if not recipe.bpe:
        return characters
    size = max(recipe.config.vocab_size, 2 * characters.vocab_size)  # Chinese alone has thousands
    return BPETokenizer.train(documents.texts(), size)


def _has_budget(steps: int | None, options: dict[str, Any]) -> bool:
    return any(x is not None for x in (steps, options.get("epochs"), options.get("seconds")))


def _fit(
    model: GPT,
    documents: Documents,
    size: int,
    steps: int | None,
    progress: bool,
    options: dict[str, Any],
) -> GPT:
    trainer = Trainer(model, **{k: v for k, v in options.items() if k in _TRAINER_ARGUMENTS})
    rest = {"keep_best": True, "validation": min(0.1, MOST_VALIDATED / size)}
    rest |= {k: v for k, v in options.items() if k not in _TRAINER_ARGUMENTS}
    if progress and trainer._ranks.rank == 0:
        print(_summary(trainer, documents, size), file=sys.stderr)
    earlier = model.history
    try:
        trainer.fit(documents, steps, progress=progress, **rest)
    except KeyboardInterrupt:
        if model.history is earlier:
            model.history = History()
        model.history.interrupted = True
    return model


def _summary(trainer: Trainer, documents: Documents, size: int) -> str:
    model, options = trainer.model, trainer.options
    tokenizer = (
        f"characters, {type(model.tokenizer).__name__}" if documents.ids is None else "tokens"
    )
    return (
        f"{model}\n"
        f"Data: {size:,} {tokenizer}\n"
        f"Training {model._trained_size():,} parameters: {options.optimizer}, "
        f"rate {trainer.learning_rate:g}, batch {trainer.batch_size * trainer._ranks.size}, "
        f"weight decay {options.weight_decay:g}, dropout {options.dropout:g}"
    )
