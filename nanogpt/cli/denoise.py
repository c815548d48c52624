"""nanogpt denoise"""

import argparse
import contextlib
import functools
import io
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TextIO

from ..denoising import UNet, denoise
from ..denoising.modes import LIGHTMAPS, QUALITIES
from ..device import open_device
from ..distributed import Ranks
from ..errors import DeviceError, DownloadError, Error, FormatError
from ..image_files.exr import COMPRESSIONS
from ..image_files.files import EXR, HDR, format_of
from ..terminal import printable
from .common import Commands, add_command, add_device_options, cause
from .frames import GUIDES, Frame, holds_vectors
from .sequences import FramePaths, plan

MOST_AHEAD = 4  # frames being read, and as many being written, while one is denoised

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


class _Batch:
    """Denoises frames in turn, while threads read the next ones and write the last."""

    def __init__(
        self, frames: list[FramePaths], only: bool, args: argparse.Namespace, out: TextIO
    ) -> None:
        self.failures, self._only = 0, only
        self._frames, self._args, self._out = frames, args, out
        self._ahead = max(1, min(MOST_AHEAD, (os.cpu_count() or 1) // 2))
        self._reads: deque[Future[Frame]] = deque()
        self._writes: deque[tuple[FramePaths, Future[None]]] = deque()
        self._notes: list[str] = []
        self._bar: Any = None

    def run(self) -> None:
        with ThreadPoolExecutor(2 * self._ahead) as pool, self._progress_bar():
            try:
                self._run(pool)
            finally:  # frames that are denoised are saved even after Ctrl-C
                self._finish_writes(leave=0)

    def _run(self, pool: ThreadPoolExecutor) -> None:
        def read(frames: list[FramePaths]) -> None:
            self._reads.extend(pool.submit(Frame, paths, self._args) for paths in frames)

        read(self._frames[: self._ahead])
        function = _denoiser(self._args)  # the device starts while the first frame is read
        for index, paths in enumerate(self._frames):
            with self._surviving(paths):
                try:
                    frame = self._reads.popleft().result()
                finally:
                    read(self._frames[index + self._ahead :][:1])
                self._report(frame.notes, paths)
                frame.denoise(function, self._advance)
                self._finish_writes(leave=self._ahead - 1)
                self._writes.append((paths, pool.submit(frame.write)))
                del frame
            self._advance(index + 1 - self._bar.n)

    def _finish_writes(self, leave: int) -> None:
        while len(self._writes) > leave:
            paths, write = self._writes.popleft()
            with self._surviving(paths):
                write.result()
                self._say(f"Saved {paths.output}", self._out)

    @contextlib.contextmanager
    def _surviving(self, paths: FramePaths) -> Iterator[None]:
        """Names a frame that fails. What would befall every frame ends the batch."""
        try:
            yield
        except (DownloadError, DeviceError, BrokenPipeError):
            raise
        except (FormatError, ValueError, OSError, MemoryError) as error:
            if self._only:
                raise
            self.failures += 1
            name = f"{paths.image}: "
            self._say(f"nanogpt: {name}{cause(error).removeprefix(name)}", sys.stderr)

    def _report(self, notes: list[str], paths: FramePaths) -> None:
        if notes != self._notes:
            self._notes = notes
            for note in notes:
                self._say(f"{paths.image}: {note}", sys.stderr)

    @contextlib.contextmanager
    def _progress_bar(self) -> Iterator[None]:
        from tqdm import tqdm

        layout = "{percentage:3.0f}%|{bar}| {n:.1f}/{total} frames [{elapsed}<{remaining}]"
        shown = len(self._frames) > 1 or sys.stderr.isatty()
        with tqdm(total=len(self._frames), bar_format=layout, disable=not shown) as self._bar:
            yield

    def _advance(self, frames: float) -> None:
        self._bar.update(min(frames, len(self._frames) - self._bar.n))

    def _say(self, text: str, file: TextIO) -> None:
        self._bar.write(printable(text), file)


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
    batch = _Batch(frames[ranks.rank :: ranks.size], len(frames) == 1, args, sys.stdout)
    with contextlib.redirect_stdout(_Complaints()):
        batch.run()
    if (failures := ranks.total(batch.failures)) and ranks.rank == 0:
        raise Error(f"{failures:.0f} of {len(frames)} frames failed")
