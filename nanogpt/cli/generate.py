"""nanogpt generate and nanogpt chat"""

import argparse
import sys
from collections.abc import Iterable
from typing import Any

from ..terminal import printable
from .common import Commands, add_command, add_device_options, add_model_argument
lazy from ..generation import Chat, Generator, Token
lazy from ..model import load

_CHAT_HELP = "/retry writes a reply again, /more continues it, /new starts over, and Ctrl-C ends."
_OPTIONS = {
    "max_tokens": (int, "the most new tokens (default: %(default)s)"),
    "temperature": (float, "0 always takes the likeliest token (default: 1)"),
    "top_k": (int, "draw among the K likeliest tokens"),
    "top_p": (float, "draw among the likeliest tokens that together have this share"),
    "min_p": (float, "draw among tokens at least this share as likely as the likeliest"),
    "repetition_penalty": (float, "above 1, discourage tokens that have appeared"),
    "seed": (int, "default: a new one each time"),
    "adapter": (str, "the name of a LoRA adapter in the model"),
}


def add_commands(commands: Commands) -> None:
    parser = _add_generating_command(commands, "generate", generate, max_tokens=200)
    parser.add_argument("prompt", nargs="?", default="", help="the text to continue")
    parser.add_argument("--ignore-eos", action="store_true", help="go on after an end token")
    parser = _add_generating_command(commands, "chat", chat, max_tokens=500)
    parser.add_argument("--system", help="a system message to begin with")


def _add_generating_command(
    commands: Commands, name: str, run: Any, max_tokens: int
) -> argparse.ArgumentParser:
    parser = add_command(commands, name, run)
    add_model_argument(parser)
    for option, (kind, text) in _OPTIONS.items():
        parser.add_argument(f"--{option.replace('_', '-')}", type=kind, help=text)
    parser.add_argument("--stop", action="append", help="end at this string (repeatable)")
    parser.add_argument("--quantize", choices=["fp16", "int8"], help="for faster generation")
    parser.set_defaults(max_tokens=max_tokens)
    add_device_options(parser)
    return parser


def _generator(args: argparse.Namespace) -> Generator:
    model = load(args.model, args.device, args.precision, allow_remote=args.allow_remote)
    if args.quantize:
        model.quantize(args.quantize)
    return Generator(model)


def _options(args: argparse.Namespace) -> dict[str, Any]:
    given = {name: getattr(args, name) for name in [*_OPTIONS, "stop"]}
    return {name: value for name, value in given.items() if value is not None}


def show(tokens: Iterable[Token], start: str = "") -> None:
    """Prints text as it comes. A pipe or a file gets it exactly."""
    clean = printable if sys.stdout.isatty() else str
    print(clean(start), end="", flush=True)
    try:
        for token in tokens:
            print(clean(token.text), end="", flush=True)
    finally:
        print(flush=True)


def _note_truncation(tokens: int) -> None:
    if tokens:
        print(f"nanogpt: the first {tokens} tokens did not fit the context", file=sys.stderr)


def generate(args: argparse.Namespace) -> None:
    """Continue a text."""
    request = _generator(args).submit(args.prompt, ignore_eos=args.ignore_eos, **_options(args))
    show(request, args.prompt)
    _note_truncation(request.result().truncated)


def chat(args: argparse.Namespace) -> None:
    """Talk with a model. /retry writes a reply again, /more continues it, /new starts over."""
    generator, options = _generator(args), _options(args)
    conversation = generator.chat(args.system, **options)
    if interactive := sys.stdin.isatty():
        print(_CHAT_HELP, file=sys.stderr)
    while True:
        print("> " * interactive, end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            return
        if line.strip() == "/new":
            conversation = generator.chat(args.system, **options)
        elif line.strip():
            try:
                _answer(conversation, line.strip())
            except KeyboardInterrupt:  # ends the reply; at the prompt it ends the program
                if not interactive:
                    raise


def _answer(conversation: Chat, line: str) -> None:
    if line not in ("/retry", "/more"):
        show(conversation.stream(line))
    elif not any(message["role"] == "assistant" for message in conversation.messages):
        print(f"nanogpt: there is no reply for {line} yet", file=sys.stderr)
    else:
        show((conversation.retry() if line == "/retry" else conversation.more()).details)
    _note_truncation(conversation.last.truncated if conversation.last else 0)
