"""The command line. Results go to standard output, and progress and errors to standard error."""

import argparse
import io
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import NoReturn

from .. import __version__
from ..distributed import Ranks
from ..errors import Error
from ..terminal import printable
from . import denoise, generate, report, train
from .common import cause, say

INTERRUPTED, BROKEN_PIPE = 130, 141  # as shells report those signals


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))  # the shell may have put any file's name there


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="nanogpt", description="Train and run small GPTs, and denoise renders.")
    parser.add_argument("--version", action="version", version=f"nanogpt {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module in (train, generate, denoise, report):
        module.add_commands(commands)
    return parser


def _speak_utf8() -> None:
    """Windows gives pipes and files a code page, which lacks most characters."""
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and stream.encoding != "utf-8":
            stream.reconfigure(encoding="utf-8", errors=stream.errors)


def main(arguments: Sequence[str] | None = None) -> int:
    if sys.platform == "win32":
        _speak_utf8()
    given = sys.argv[1:] if arguments is None else arguments
    args, status = _parser().parse_args(given or ["--help"]), 1
    try:
        status = _run(args)
    except Exception:
        say(traceback.format_exc().rstrip(), sys.stderr)
    if status and "mpi4py.MPI" in sys.modules:
        Ranks.launched().abort(status)
    return status


def _run(args: argparse.Namespace) -> int:
    warnings.formatwarning = lambda message, *_, **__: printable(f"nanogpt: warning: {message}\n")
    try:
        args.run(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exit would complain
        return BROKEN_PIPE
    except (Error, ValueError, TypeError, OSError, ImportError, MemoryError) as error:
        say(f"nanogpt: {cause(error)}", sys.stderr)
        return 1
    return 0
