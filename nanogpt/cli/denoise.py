"""nanogpt denoise"""

import argparse
import contextlib
import functools
import io
import sys
from collections.abc import Callable
from typing import Any

from ..device import open_device
from ..distributed import Ranks
from ..errors import Error
from ..terminal import printable
from .common import Commands, add_command, add_device_options
lazy from ..denoising import UNet, denoise
lazy from ..denoising.modes import LIGHTMAPS, QUALITIES
lazy from ..image_files.exr import COMPRESSIONS
lazy from ..image_files.files import EXR, HDR, format_of
lazy from .batch import Batch
lazy from .frames import GUIDES, holds_vectors
lazy from .sequences import FramePaths, plan

_RANGES = {
    "hdr": "linear, and may pass 1 (default for EXR, PFM and HDR)",
    "linear": "linear, from 0 to 1",
    "srgb": "sRGB-encoded (default for PNG and JPEG)",
}
_PASSED_ON = (
    "lightmap",
    "input_scale",
    "max_memory_mb",
    "prefilter",
    "denoise_alpha",
    "encoded_normal",
)


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "denoise", run)
    parser.add_argument(
        "images", nargs="+", metavar="IN", help="PNG, JPEG, PFM, HDR or EXR; a folder; a####.exr"
    )
    _add_output_options(parser)
    _add_guide_options(parser)
    _add_mode_options(parser)
    parser.add_argument("--max-memory-mb", type=float, metavar="MB", help="work in tiles that fit")
    add_device_options(parser)


def _add_output_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("output")
    where = group.add_mutually_exclusive_group(required=True)
    where.add_argument(
        "-o", "--output", metavar="OUT", help="a file, a folder, or a pattern with {name} or ####"
    )
    where.add_argument("--in-place", action="store_true", help="replace each image")
    group.add_argument("--depth", type=int, choices=[8, 16, 32], help="bits to a sample")
    group.add_argument(
        "--compression", choices=COMPRESSIONS, metavar="NAME", help="of an EXR: zip, piz, none, ..."
    )


def _add_guide_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("albedo, normal and layers").add_argument
    text = "a file, a folder or a pattern; or give it once for each frame"
    for kind in GUIDES:
        add(f"--{kind}", action="append", default=[], metavar="FILE", help=text)
    text = "the pass or view layer of an EXR to denoise (repeatable)"
    add("--layer", action="append", default=[], metavar="NAME", help=text)
    for kind in GUIDES:
        add(f"--{kind}-layer", metavar="NAME", help=f"the pass with the {kind}")
    add("--no-aux", action="store_true", help="do not look for albedo and normal passes")
    add("--clean-aux", action="store_true", help="albedo and normal have no noise")
    add("--prefilter", action="store_true", help="denoise albedo and normal first")
    add(
        "--encoded-normal",
        action=argparse.BooleanOptionalAction,
        help="floating-point normals are n/2 + 1/2 (default: their values decide)",
    )


def _add_mode_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("mode")
    ranges = group.add_mutually_exclusive_group()
    for name, text in _RANGES.items():
        ranges.add_argument(
            f"--{name}", dest="range", action="store_const", const=name, help=f"IN is {text}"
        )
    kinds = group.add_mutually_exclusive_group()
    kinds.add_argument("--kind", choices=["color", *GUIDES], default="color", help="what IN holds")
    kinds.add_argument("--lightmap", choices=LIGHTMAPS, help="IN is a baked lightmap")
    network = group.add_mutually_exclusive_group()
    network.add_argument("--quality", choices=QUALITIES, default="high", help="default: high")
    network.add_argument("--weights", metavar="TZA", help="a .tza file, or an official name")
    group.add_argument("--input-scale", type=float, metavar="S", help="in place of autoexposure")
    group.add_argument("--denoise-alpha", action="store_true", help="rather than keep it")


def _denoiser(args: argparse.Namespace) -> Callable[..., Any]:
    options = {name: getattr(args, name) for name in _PASSED_ON}
    if args.weights is not None:
        unet = UNet(args.weights, args.device, args.precision)
        if unet.name in LIGHTMAPS.values() and not args.lightmap:
            raise ValueError(f"the weights {unet.name} are for lightmaps, so give --lightmap too")
        return functools.partial(unet.denoise, **options)
    options |= {"quality": args.quality, "clean_aux": args.clean_aux, "precision": args.precision}
    return functools.partial(denoise, device=open_device(args.device).id, **options)


class _Complaints(io.StringIO):
    """OpenEXR prints its complaints, which quote the file, on standard output."""

    def write(self, text: str) -> int:
        sys.stderr.write(printable(text))
        return len(text)


def _check_options(args: argparse.Namespace, frames: list[FramePaths]) -> None:
    has_guides = any(getattr(args, kind) or getattr(args, f"{kind}_layer") for kind in GUIDES)
    if has_guides and (args.kind != "color" or args.lightmap):
        what = "a lightmap" if args.lightmap else f"--kind {args.kind}"
        raise ValueError(f"{what} is denoised by itself, with no other albedo or normal")
    for format in {format_of(frame.output) for frame in frames}:
        format.sample_type(args.depth)
        if args.compression and format is not EXR:
            raise ValueError(f"--compression is for EXR, not for {format.name}")
        if format is HDR and holds_vectors(args):
            raise ValueError(f"{format.name} cannot hold the negative components of directions")


def run(args: argparse.Namespace) -> None:
    """Denoise rendered images."""
    frames = plan(args.images, args.albedo, args.normal, args.output)
    _check_options(args, frames)
    ranks = Ranks.launched()
    args.device = ranks.choose_device(args.device)
    frames = ranks.from_first(frames)  # listed before any rank has written an output
    batch = Batch(frames[ranks.rank :: ranks.size], len(frames) == 1, args, sys.stdout)
    with contextlib.redirect_stdout(_Complaints()):
        batch.run(lambda: _denoiser(args))
    if (failures := ranks.total(batch.failures)) and ranks.rank == 0:
        raise Error(f"{failures:.0f} of {len(frames)} frames failed")
