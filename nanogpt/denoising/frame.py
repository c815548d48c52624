"""One frame's way through the device, tile by tile."""

import itertools
import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from .. import _core
from ..errors import CancelledError, EncodedNormalWarning, OutOfMemoryError, warn
from ..tensor import Tensor
from . import images, workspace
from .images import OnDevice, Pixels
from .tiling import Span
from .workspace import Job, Network, Workspace

MOST_SHORTAGES = 8  # times to halve the memory when the device refuses it

Number = Tensor | float  # a Tensor if the device has found it, so that nothing waits for it


class Tile(NamedTuple):
    """A finished part of a frame.

    Attributes:
        done: How many of the frame's `total` tiles are finished, this one included.
        rows, columns: Where it lies in the result.
        pixels: That part of the result.
    """

    done: int
    total: int
    rows: slice
    columns: slice
    pixels: Pixels


Progress = Callable[[Tile], object] | None


class Coding(NamedTuple):
    """How the network sees an image; see ng_pixel_coding in csrc/nodes/images.h."""

    curve: str
    scale: Number
    encoded: Number


def warn_of_encoded_normals() -> None:
    warn(
        EncodedNormalWarning(
            "the normals lie in [0, 1] and look stored as n/2 + 1/2, so they were read "
            "that way; say so with encoded_normal=True, or pass False if they are not"
        )
    )


@dataclass
class Frame:
    """One call's work. `scale` and `encoded` are None if they are to be found from the images."""

    network: Network
    prefilters: tuple[Network, ...]  # for the albedo and the normal
    alpha: Network | None  # to denoise alpha with
    pixels: list[Pixels]  # the main image, albedo, normal
    curve: str
    scale: float | None
    encoded: bool | None
    cancel: threading.Event | None

    def denoise(self, limit: int | None, progress: Progress) -> Pixels:
        height, width, _ = self.pixels[0].shape
        job = Job(height, width, self.prefilters, self.alpha, self._pixel_bytes(), limit)
        self._check_cancelled()
        self._done = 0
        for shortage in itertools.count():
            try:
                self._attempt(job, shortage, progress)
                break
            except OutOfMemoryError:
                if self._done or shortage == MOST_SHORTAGES:
                    raise
        return self._result

    def _pixel_bytes(self) -> int:
        sizes = [images.item_bytes(image) * image.shape[2] for image in self.pixels]
        uploads = images.WIDEST_UPLOAD * sum(sizes) * (self.network.device != "cpu")
        return math.ceil(uploads) + sizes[0] + 4 * 3 * len(self.prefilters)

    def _attempt(self, job: Job, shortage: int, progress: Progress) -> None:
        with workspace.lease(self.network, job, shortage) as space:
            for tile in self._tiles(space):
                self._done = tile.done
                if progress is None:
                    continue
                if isinstance(tile.pixels, Tensor):
                    _core.synchronize(self.network.device)
                progress(tile)

    def _tiles(self, space: Workspace) -> Iterator[Tile]:
        main, device, total = self.pixels[0], self.network.device, space.tiling.tile_count
        self._result = images.empty_like(main, *main.shape[:2])
        if total == 1:
            whole = [images.on_device(image, device) for image in self.pixels]
            coding = self._survey(whole)
            self._denoise_window(space, whole, main.shape[:2], coding, self._result, (0, 0))
            self._warn_if_encoded(coding, space)
            yield Tile(1, 1, slice(0, main.shape[0]), slice(0, main.shape[1]), self._result)
            return
        # Arrays that the device only sees in pieces are surveyed where they lie.
        coding = self._survey([images.on_device(image, "cpu") for image in self.pixels])
        self._warn_if_encoded(coding, space)
        spans = itertools.product(space.tiling.rows.spans, space.tiling.columns.spans)
        for done, (rows, columns) in enumerate(spans, 1):
            self._denoise_tile(space, coding, rows, columns)
            yield Tile(done, total, rows.core, columns.core, self._result[rows.core, columns.core])

    def _survey(self, whole: list[OnDevice]) -> Coding:
        scale = (
            _core.exposure(whole[0]).to(self.network.device) if self.scale is None else self.scale
        )
        if self.encoded is not None:
            return Coding(self.curve, scale, self.encoded)
        return Coding(self.curve, scale, _core.looks_encoded(whole[-1]).to(self.network.device))

    def _warn_if_encoded(self, coding: Coding, space: Workspace) -> None:
        """Looking waits for the device, which frames that stay there only do the first time."""
        may_wait = not space.last_use or not isinstance(self._result, Tensor)
        if isinstance(coding.encoded, Tensor) and may_wait and coding.encoded.item():
            warn_of_encoded_normals()

    def _denoise_tile(self, space: Workspace, coding: Coding, rows: Span, columns: Span) -> None:
        crops = [image[rows.window, columns.window] for image in self.pixels]
        windows = [images.on_device(crop, self.network.device) for crop in crops]
        core = images.empty_like(crops[0], *(s.core.stop - s.core.start for s in (rows, columns)))
        corner = rows.core.start - rows.window.start, columns.core.start - columns.window.start
        self._denoise_window(space, windows, crops[0].shape[:2], coding, core, corner)
        self._result[rows.core, columns.core] = core

    def _denoise_window(
        self,
        space: Workspace,
        windows: list[OnDevice],
        size: tuple[int, ...],
        coding: Coding,
        core: Pixels,
        corner: tuple[int, int],
    ) -> None:
        """Fills `core` with the result from `corner` on."""
        for index in range(1, 1 + len(self.prefilters)):
            windows[index] = self._prefilter(space, index, windows[index], size, coding.encoded)
        clear = None
        if self.alpha:
            clear = self._run(space, -1, Coding("clear", 1, False), windows[0])
        result = self._run(space, 0, coding, *windows)
        out = core if isinstance(core, Tensor) else _core.image(core, self.network.device, False)
        _core.to_image(out, coding, result, clear, windows[0], *corner)
        if not isinstance(out, Tensor) and not isinstance(core, Tensor):
            _core.download_image(out, core)

    def _prefilter(
        self, space: Workspace, index: int, window: OnDevice, size: tuple[int, ...], encoded: Number
    ) -> Tensor:
        """The albedo (1) or normal (2) window, denoised by itself."""
        given = self.pixels[index]
        curve = "signed" if index == 2 else "none" if images.is_integer(given) else "srgb"
        coding = Coding(curve, 1, encoded)
        channels = 3 if given.shape[2] >= 3 else 1
        clean = _core.allocate(self.network.device, "float32", (*size, channels))
        _core.to_image(clean, coding, self._run(space, index, coding, window), None, window, 0, 0)
        return clean

    def _run(self, space: Workspace, index: int, coding: Coding, *windows: OnDevice) -> Tensor:
        self._check_cancelled()
        _core.from_images(space.x, coding, *windows)
        return space.run(index)

    def _check_cancelled(self) -> None:
        if self.cancel is not None and self.cancel.is_set():
            raise CancelledError("denoising was cancelled")
