"""nanogpt devices, nanogpt info and nanogpt export"""

import argparse
import json
from pathlib import Path

from .. import _core
from ..device import devices, open_device
from .common import Commands, add_command, add_model_argument, say
lazy from ..checkup.report import check_devices
lazy from ..denoising.weights import SHA256, read_weights
lazy from ..denoising.workspace import Network
lazy from ..files import export_model, read_model
lazy from ..memory import estimate_memory

MIB = 2**20


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "devices", list_devices)
    parser.add_argument(
        "--check", nargs="*", metavar="DEVICE", help="test these, or all, and print a report"
    )
    parser.add_argument(
        "--timeout", type=float, default=60, help="seconds before a test counts as hung (60)"
    )
    add_model_argument(add_command(commands, "info", info))
    parser = add_command(commands, "export", export)
    add_model_argument(parser)
    parser.add_argument("folder", help="it is made if need be")


def list_devices(args: argparse.Namespace) -> None:
    """List the devices, with the default one starred, or test them."""
    if args.check is not None:
        check_devices(args.check, args.timeout, say)
        return
    default = open_device(None).id
    for d in devices():
        mark = "*" if d.id == default else " "
        facts = f"{d.kind}, {d.memory / 2**30:.1f} GiB, {' '.join(d.features)}"
        print(f"{mark} {d.id:9} {d.name} ({facts})")
    if reason := _core.gpu_absence():
        print(f"No GPU is used: {reason}")


def info(args: argparse.Namespace) -> None:
    """Describe a model, or a denoiser's weights: a .tza file or an official name."""
    facts = _weights_facts(args.model) if _is_weights(args.model) else _model_facts(args)
    for name, value in facts.items():
        say(f"{name:13} {value}")


def _is_weights(source: str) -> bool:
    if not Path(source).exists():
        return source.removesuffix(".tza") in SHA256
    return source.lower().endswith(".tza")


def _weights_facts(source: str) -> dict[str, object]:
    weights = read_weights(source)
    network = Network(weights, "cpu", "fp32")
    return {
        "name": network.name or "none: these are not official weights",
        "architecture": "large U-Net" if network.large else "U-Net",
        "inputs": ("one image", "colour and albedo", "colour, albedo and normal")[
            network.image_count - 1
        ],
        "file size": f"{len(weights.data) / MIB:,.2f} MiB",
    }


def _model_facts(args: argparse.Namespace) -> dict[str, object]:
    file = read_model(args.model, allow_remote=args.allow_remote)
    memory = estimate_memory(file.config, batch_size=1)
    facts = file.facts({name: adapter.rank for name, adapter in file.adapters.items()})
    facts["to generate"] = f"{memory.generation / MIB:,.1f} MiB in fp32"
    facts["to train"] = f"{memory.training / MIB:,.1f} MiB in fp32, at batch size 1"
    if file.meta.get("meta"):
        facts["metadata"] = json.dumps(file.meta["meta"], ensure_ascii=False)
    return facts


def export(args: argparse.Namespace) -> None:
    """Write a model as a folder that Hugging Face transformers loads."""
    export_model(args.folder, read_model(args.model, allow_remote=args.allow_remote))
    say(f"Exported to {args.folder}")
