"""What the commands share."""

import argparse
from collections.abc import Callable
from typing import TextIO

from ..device import PRECISIONS
from ..terminal import printable

type Commands = argparse._SubParsersAction[argparse.ArgumentParser]


def say(text: str, file: TextIO | None = None) -> None:
    """Prints a line that may hold names or text from files."""
    print(printable(text), file=file, flush=True)


def cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__


def add_command(
    commands: Commands, name: str, run: Callable[[argparse.Namespace], None]
) -> argparse.ArgumentParser:
    """A command whose help is the docstring of `run`."""
    parser = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
    parser.set_defaults(run=run)
    return parser


def add_device_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, vulkan or vulkan:N (default: the best)")
    parser.add_argument("--precision", choices=["auto", *PRECISIONS], default="auto")


def add_model_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model file or folder, a URL, or a Hugging Face repository")
    parser.add_argument(
        "--allow-remote", action="store_true", help="fetch the base model that a file refers to"
    )
