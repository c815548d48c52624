"""nanogpt train and nanogpt finetune"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
lazy from pydoc_data.topics import topics

from ..distributed import Ranks
from ..errors import Error
from .common import Commands, add_command, add_device_options, add_model_argument, say
from .generate import show
lazy from ..data import Documents
lazy from ..data.sources import FORMATS
lazy from ..files import check_writable, read_model
lazy from ..files.atomic import remove_leftovers
lazy from ..files.members import MOMENTS
lazy from ..generation import Generator
lazy from ..model import GPT, load
lazy from ..training import PRESETS, Schedule, Trainer, finetune, train
lazy from ..training.checkpoint import is_finished
lazy from ..training.options import OPTIMIZERS
lazy from ..training.recipes import preset_of

SAMPLE_TOKENS = 300
_OPTIONS: dict[str, dict[str, Any]] = {
    "epochs": {"type": float, "help": "passes over the data, in place of --steps"},
    "seconds": {"type": float, "help": "time to train for, in place of --steps"},
    "batch_size": {"type": int, "help": "windows in a step"},
    "context": {"type": int, "help": "tokens in a training window"},
    "optimizer": {"choices": OPTIMIZERS},
    "learning_rate": {"type": float, "help": "at its peak"},
    "weight_decay": {"type": float},
    "clip_norm": {"type": float, "help": "the largest norm of all gradients together"},
    "dropout": {"type": float},
    "layer_drop": {"type": float, "help": "skip block i of n with this chance times i / n"},
    "label_smoothing": {"type": float},
    "orthogonal_gradients": {"action": "store_true", "help": "drop their part along the weights"},
    "accumulation": {"type": int, "help": "run each batch in this many parts, for less memory"},
    "gradient_checkpointing": {"action": "store_true", "help": "run blocks twice, for less memory"},
    "validation": {"type": float, "help": "the share of the data to hold back (default: 0.1)"},
    "seed": {"type": int},
}
_TALKS_HELP = (
    'as for train; a conversation is a line of .jsonl: {"messages": [{"role": "user", '
    '"content": "Hi"}, {"role": "assistant", "content": "Ahoy!"}]}'
)
_LORA_OPTIONS = "lora", "rank", "alpha", "variables", "trainable"


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "train", run_train)
    parser.add_argument(
        "files",
        nargs="*",
        type=Path,
        metavar="FILE",
        help=f"files or folders of {FORMATS} (default: Python's manual)",
    )
    parser.add_argument("-o", "--output", type=Path, help="default: model.zip, or a free name")
    parser.add_argument("--preset", choices=PRESETS, help="default: by the data and the device")
    _add_run_options(parser)

    parser = add_command(commands, "finetune", run_finetune)
    add_model_argument(parser)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help=_TALKS_HELP)
    parser.add_argument("-o", "--output", type=Path, required=True, help="the new model, a .zip")
    parser.add_argument("--lora", metavar="NAME", help="train this adapter, not the model itself")
    parser.add_argument("--rank", type=int, help="of a new adapter (default: 8)")
    parser.add_argument("--alpha", type=float, help="of a new adapter (default: 16)")
    parser.add_argument(
        "--variables", action="append", metavar="GLOB", help="a new adapter's matrices"
    )
    parser.add_argument(
        "--trainable", action="append", metavar="GLOB", help="only these, or last-layer"
    )
    _add_run_options(parser)


def _add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--steps", type=int, help="default: to suit the data")
    parser.add_argument("--resume", action="store_true", help="go on from OUTPUT.checkpoint.zip")
    parser.add_argument(
        "--checkpoint-every", type=float, metavar="SECONDS", help="default: 10, or more"
    )
    parser.add_argument(
        "--column", action="append", help="the column or field that holds the text (repeatable)"
    )
    add_device_options(parser)
    recipe = parser.add_argument_group("recipe", "By default these suit the data and the model.")
    for name, settings in _OPTIONS.items():
        recipe.add_argument(f"--{name.replace('_', '-')}", default=None, **settings)
    recipe.add_argument("--warmup", type=float, help="steps, or a share")
    recipe.add_argument("--decay", type=float, help="a share of the run")


def _given(args: argparse.Namespace, names: Any) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def _schedule(args: argparse.Namespace) -> Schedule:
    return Schedule(**_given(args, ["warmup", "decay"]))


def _python_manual() -> str:
    return "\n".join(topics.values())


def run_train(args: argparse.Namespace) -> None:
    """Train a model on your files, save it and show a sample."""

    def start(data: Documents, device: str | None, **options: Any) -> GPT:
        return train(data, preset=args.preset, device=device, precision=args.precision, **options)

    if model := _run(args, start):
        print()
        show(
            Generator(model).stream(
                "", max_tokens=SAMPLE_TOKENS, temperature=0.8, seed=args.seed or 0
            )
        )


def run_finetune(args: argparse.Namespace) -> None:
    """Train a model further on conversations or text, whole or with a LoRA adapter."""

    def start(data: Documents, device: str | None, **options: Any) -> GPT:
        model = load(args.model, device, args.precision, allow_remote=args.allow_remote)
        return finetune(model, data, **options, **_given(args, _LORA_OPTIONS))

    _run(args, start)


def _checkpoint_of(output: Path) -> Path:
    return output.parent / f"{output.stem}.checkpoint.zip"


def _default_output(resume: bool) -> Path:
    """Only a file that the user names is ever replaced. A resumed run has the last name taken."""
    names = (Path("model.zip" if n == 1 else f"model-{n}.zip") for n in range(1, sys.maxsize))
    last = path = next(names)
    while path.exists() or _checkpoint_of(path).exists():
        last, path = path, next(names)
    return last if resume else path


def _prepare(args: argparse.Namespace) -> tuple[Path, bytes | None]:
    """The output's path, and the file to resume from. One from the browser library will do."""
    output = args.output or _default_output(args.resume)
    checkpoint = _checkpoint_of(output)
    for path in output, checkpoint:
        check_writable(path)
        if path.resolve() in (file.resolve() for file in args.files):
            raise ValueError(f"{path} is training data, and the model would overwrite it")
        remove_leftovers(path)
    if checkpoint.exists() and args.resume:
        return output, checkpoint.read_bytes()
    if checkpoint.exists() and not is_finished(read_model(checkpoint).extras):
        raise Error(f"{checkpoint} holds an unfinished run; add --resume, or delete it")
    if output.exists() and args.resume:
        if MOMENTS not in read_model(output).extras:
            raise Error(f"there is no {checkpoint} to resume from, and {output} exists already")
        return output, output.read_bytes()
    return output, None


def _check_same_options(trainer: Trainer, args: argparse.Namespace) -> None:
    """A resumed run keeps its options, so others are refused rather than ignored."""
    saved = vars(trainer.options) | {"batch_size": trainer.batch_size}
    if plan := trainer._plan:
        saved |= vars(plan.schedule) | {"validation": plan.validation}
        saved |= {"context": plan.context or trainer.model.config.block_size}
        saved |= {} if args.steps else {"epochs": plan.epochs, "seconds": plan.seconds}
    if "lora" in args:
        saved["lora"] = trainer.model.attached_lora
    else:
        saved["preset"] = preset_of(trainer.model.config)
    for name, value in _given(args, [name for name in saved if name in args]).items():
        if value != saved[name]:
            raise ValueError(
                f"the saved run has --{name.replace('_', '-')} {saved[name]}, not {value}; "
                "--resume can change only --steps and --learning-rate"
            )


def _resume(trainer: Trainer, data: Documents, args: argparse.Namespace, **options: Any) -> GPT:
    _check_same_options(trainer, args)
    if args.learning_rate is not None:
        trainer.learning_rate = args.learning_rate
    try:
        if trainer._plan:
            trainer.resume(data, args.steps, progress=True, **options)
        else:
            options |= _given(args, ["steps", "epochs", "seconds", "validation", "context"])
            trainer.fit(data, schedule=_schedule(args), keep_best=True, progress=True, **options)
    except KeyboardInterrupt:
        trainer.model.history.interrupted = True
    return trainer.model


def _run(args: argparse.Namespace, start: Callable[..., GPT]) -> GPT | None:
    """Trains and saves. Returns the model on the rank that has saved it."""
    ranks = Ranks.launched()
    device = ranks.choose_device(args.device)
    output, saved = ranks.from_first(_prepare(args) if ranks.rank == 0 else (Path(), None))
    data = Documents(args.files or [_python_manual()], column=args.column)
    options = {"checkpoint": _checkpoint_of(output), "checkpoint_every": args.checkpoint_every}
    if saved:
        precision = None if args.precision == "auto" else args.precision
        trainer = Trainer.load(saved, device, precision, communicator=ranks.communicator)
        model = _resume(trainer, data, args, **options)
    else:
        options |= _given(args, ["steps", *_OPTIONS]) | {"communicator": ranks.communicator}
        model = start(data, device, schedule=_schedule(args), **options)
    history = model.history
    if ranks.rank == 0 and history.steps:
        model.save(output)
    if history.interrupted:
        if ranks.rank == 0 and history.steps:
            say(f"Interrupted. Saved {output}; --resume goes on", sys.stderr)
        raise KeyboardInterrupt
    if ranks.rank:
        return None
    loss, kept = history.validation_loss, history.kept_step
    say(
        f"Saved {output}"
        + ("" if kept is None else f" as it was at step {kept}")
        + ("" if loss is None else f", validation loss {loss:.4f}")
    )
    return model
