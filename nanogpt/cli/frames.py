"""One frame of `nanogpt denoise`: reading its images, denoising them and writing the result."""

import argparse
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from .. import _core
from ..denoising import Tile
from ..denoising.images import on_device
from ..errors import warn
from ..image_files import Exr, Image, Layer, convert, passes
from ..image_files.files import EXR, encode, format_of, read_file, write_file
from ..image_files.image import Pixels
from .sequences import FramePaths

GUIDES: tuple[passes.Kind, ...] = ("albedo", "normal")


@dataclass
class _Task:
    """An image and its guides; later, its result."""

    image: Image
    guides: dict[str, Pixels]
    target: Layer | None


def holds_vectors(args: argparse.Namespace) -> bool:
    return bool(args.kind == "normal" or args.lightmap == "directional")


@contextlib.contextmanager
def _about(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


class Frame:
    """Made by reading the files. `notes` say which layers were chosen."""

    def __init__(self, paths: FramePaths, args: argparse.Namespace) -> None:
        self.notes: list[str] = []
        self._paths, self._args, self._format = paths, args, format_of(paths.output)
        self._vectors = holds_vectors(args)
        names = filter(None, (paths.image, paths.albedo, paths.normal))
        files = {path: read_file(path) for path in dict.fromkeys(names)}
        main = files[paths.image]
        self._exr = main if isinstance(main, Exr) and self._format is EXR else None
        self._depth = args.depth
        if isinstance(main, Exr):
            self._tasks = [self._layer_task(main, c, files) for c in self._choices(main)]
        else:
            if args.layer:
                raise ValueError(f"{paths.image}: only an EXR has layers")
            self._tasks = [self._task(main, None, files)]

    def _choices(self, exr: Exr) -> list[passes.Choice]:
        with _about(self._paths.image):
            choices = passes.choose(exr.layers, self._args.kind, self._args.layer)
            if len(choices) > 1 and not self._exr:
                names = ", ".join(f"'{choice.target}'" for choice in choices)
                raise ValueError(
                    f"{self._format.name} holds one image: give --layer one of {names}"
                )
        return choices

    def _layer_task(self, exr: Exr, choice: passes.Choice, files: dict[Path, Image | Exr]) -> _Task:
        if len(exr.layers) > 1:
            into = (
                f" into '{choice.target}'" if self._exr and choice.target != choice.source else ""
            )
            self.notes.append(f"denoising '{choice.source}'{into}")
        return replace(
            self._task(exr.image(choice.source), choice.source, files), target=choice.target
        )

    def _task(self, image: Image, layer: Layer | None, files: dict[Path, Image | Exr]) -> _Task:
        image = self._prepared(image)
        guides: dict[str, Pixels] = {}
        for kind in GUIDES:
            path = getattr(self._paths, kind) or self._paths.image
            with _about(path):
                if guide := self._guide(kind, files[path], layer, "albedo" in guides):
                    guide = guide.aligned_with(image)
                    is_light = kind == "albedo" and image.gamma == 1
                    guides[kind] = convert.linear_color(guide) if is_light else guide.color
        return _Task(image, guides, None)

    def _prepared(self, image: Image) -> Image:
        """The image with the curve that the user states, in a type as fine as the output's."""
        args, dtype = self._args, image.pixels.dtype
        size = np.dtype(self._format.sample_type(args.depth, dtype)).itemsize
        self._depth = args.depth or 8 * size
        if args.range:
            image = replace(image, gamma=None if args.range == "srgb" else 1)
        if args.lightmap == "hdr":
            image = convert.to_float(image)
        if size > dtype.itemsize:
            finer = np.float32 if image.is_float else np.uint16
            image = replace(image, pixels=convert.with_type(image.pixels, finer))
        return image

    def _guide(
        self, kind: passes.Kind, file: Image | Exr, color: Layer | None, has_albedo: bool
    ) -> Image | None:
        name = getattr(self._args, f"{kind}_layer")
        if isinstance(file, Image):
            if name:
                raise ValueError("only an EXR has layers")
            return file if getattr(self._paths, kind) else None
        if name or getattr(self._paths, kind):
            layer = passes.guide_in(file.layers, color, kind, name)
        elif found := self._found_guide(kind, file, color, has_albedo):
            layer = found
        else:
            return None
        if len(file.layers) > 1:
            self.notes.append(f"{kind} from '{layer}'")
        return file.image(layer)

    def _found_guide(
        self, kind: passes.Kind, exr: Exr, color: Layer | None, has_albedo: bool
    ) -> Layer | None:
        args = self._args
        if args.no_aux or args.lightmap or args.kind != "color" or color is None:
            return None
        layer = passes.guide_beside(exr.layers, color, kind)
        if layer and kind == "normal" and not has_albedo:
            self.notes.append(f"'{layer}' is not used, since there is no albedo to go with it")
            return None
        return layer

    def denoise(self, function: Callable[..., Any], advance: Callable[[float], object]) -> None:
        """`advance` is told each further share of the frame that is done."""

        def progress(tile: Tile) -> None:
            advance(1 / tile.total / len(self._tasks))

        args = self._args
        for task in self._tasks:
            image = task.image
            pixels = function(
                **{args.kind: image.pixels, **task.guides},
                hdr=args.range and args.range == "hdr",
                srgb=not self._vectors and image.gamma != 1,
                progress=progress,
            )
            if self._would_be_encoded_twice(image):
                pixels = convert.with_type(pixels, np.uint16)
            task.image, task.guides = replace(image, pixels=pixels), {}

    def _would_be_encoded_twice(self, image: Image) -> bool:
        """For normals that are n/2 + 1/2 in floating point, and go to an integer format."""
        args, to_float = self._args, np.dtype(self._format.sample_type(None)).kind == "f"
        if args.kind != "normal" or to_float or not image.is_float:
            return False
        if args.encoded_normal is not None:
            return bool(args.encoded_normal)
        return bool(_core.looks_encoded(on_device(image.pixels, "cpu")).item())

    def write(self) -> None:
        contents: bytes | Exr
        if self._exr:
            contents = self._updated(self._exr)
        else:
            contents = encode(self._tasks[0].image, self._format, self._depth, self._vectors)
        if isinstance(contents, Exr) and self._args.compression:
            contents.set_compression(self._args.compression)
        write_file(self._paths.output, contents)

    def _updated(self, exr: Exr) -> Exr:
        dtype = self._args.depth and EXR.sample_type(self._args.depth)
        for task in self._tasks:
            assert task.target
            image = task.image
            if not self._args.denoise_alpha:
                image = replace(image, pixels=image.color)
            exr.store(task.target, image, dtype)
        targets = [task.target for task in self._tasks if task.target]
        if not self._args.compression and exr.would_degrade(targets):
            advice = "--compression zip keeps them exact"
            warn(
                UserWarning(
                    f"the EXR's compression is lossy, and alters its other layers; {advice}"
                )
            )
        return exr
