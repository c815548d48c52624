"""nanogpt train"""

import argparse
import errno
import os
import sys
import tempfile
from pathlib import Path

from ..generation import Generator
from ..training import PRESETS, train
from .common import Commands, add_command, add_device_options
from .generate import show

SAMPLE_TOKENS = 300


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "train", run)
    parser.add_argument(
        "files", nargs="*", type=Path, metavar="FILE", help="UTF-8 text (default: Python's manual)"
    )
    parser.add_argument("-o", "--output", type=Path, help="default: model.zip, or a free name")
    parser.add_argument("--preset", choices=PRESETS, help="default: by the data and the device")
    parser.add_argument("--steps", type=int, help="default: the preset's")
    parser.add_argument("--batch-size", type=int, help="default: the preset's")
    parser.add_argument("--learning-rate", type=float, help="default: the preset's")
    parser.add_argument("--seed", type=int, default=0)
    add_device_options(parser)


def _python_manual() -> str:
    from pydoc_data.topics import topics

    return "\n".join(topics.values())


def _free_name() -> Path:
    """Only a file that the user names is ever replaced."""
    path, number = Path("model.zip"), 1
    while path.exists():
        number += 1
        path = Path(f"model-{number}.zip")
    return path


def _check_output(path: Path, inputs: list[Path]) -> None:
    """Finds out before the training, rather than after it, that its result cannot be saved."""
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if path.resolve() in (file.resolve() for file in inputs):
        raise ValueError(f"{path} is training data, and the model would overwrite it")
    try:
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None


def run(args: argparse.Namespace) -> None:
    """Train a model on text files, save it and show a sample."""
    _check_output(args.output or _free_name(), args.files)
    given = {"batch_size": args.batch_size, "learning_rate": args.learning_rate}
    model = train(
        args.files or [_python_manual()],
        args.steps,
        preset=args.preset,
        device=args.device,
        precision=args.precision,
        seed=args.seed,
        **{name: value for name, value in given.items() if value is not None},
    )
    history = model.history
    if history.interrupted and not history:
        raise KeyboardInterrupt
    output = args.output or _free_name()
    model.save(output)
    if history.interrupted:
        print(f"Interrupted. Saved {output}", file=sys.stderr)
        raise KeyboardInterrupt
    loss = history.validation_loss
    print(f"Saved {output}" + ("" if loss is None else f", validation loss {loss:.4f}") + "\n")
    options = {"max_tokens": SAMPLE_TOKENS, "temperature": 0.8, "seed": args.seed}
    show(Generator(model).stream("", **options))
