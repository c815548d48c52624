"""An image, whichever format it came from."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[Any]


class Window(NamedTuple):
    """Where the pixels lie in a picture of the given size."""

    top: int
    left: int
    height: int
    width: int


@dataclass(frozen=True, eq=False)
class Image:
    """Pixels [height, width, channels]: grey or RGB, and then perhaps alpha.

    As in the files, integer pixels have straight alpha and floating-point ones are premultiplied.
    """

    pixels: Pixels
    gamma: float | None = None  # a value is light ** gamma, so 1 is linear; None is sRGB's curve
    window: Window | None = None  # None if the pixels are the whole picture
    metadata: dict[str, Any] = field(default_factory=dict)  # by the module that can write it

    @property
    def is_float(self) -> bool:
        return bool(self.pixels.dtype.kind == "f")

    @property
    def color(self) -> Pixels:
        return self.pixels[..., : 1 if self.pixels.shape[2] < 3 else 3]

    @property
    def alpha(self) -> Pixels | None:
        return None if self.pixels.shape[2] % 2 else self.pixels[..., -1:]

    @property
    def place(self) -> Window:
        return self.window or Window(0, 0, *self.pixels.shape[:2])

    def whole(self) -> Image:
        """The whole picture, black and clear where there are no pixels."""
        _, _, height, width = self.place
        return replace(self, pixels=self._region(Window(0, 0, height, width)), window=None)

    def aligned_with(self, other: Image) -> Image:
        """The part of this picture that lies under the pixels of another."""
        if self.place[2:] == other.place[2:]:
            region = Window(*other.place[:2], *other.pixels.shape[:2])
            return replace(self, pixels=self._region(region), window=other.window)
        if self.pixels.shape[:2] == other.pixels.shape[:2]:
            return self
        raise ValueError(
            f"it is {self.place.width}x{self.place.height}, "
            f"but the colour image is {other.place.width}x{other.place.height}"
        )

    def _region(self, region: Window) -> Pixels:
        top, left = self.place.top - region.top, self.place.left - region.left
        if (top, left, *self.pixels.shape[:2]) == (0, 0, region.height, region.width):
            return self.pixels
        pixels = np.zeros((region.height, region.width, self.pixels.shape[2]), self.pixels.dtype)
        source = self.pixels[max(-top, 0) :, max(-left, 0) :]
        target = pixels[max(top, 0) :, max(left, 0) :]
        rows, columns = np.minimum(source.shape[:2], target.shape[:2])
        target[:rows, :columns] = source[:rows, :columns]
        return pixels
