"""Batches of random patches."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .pairs import UNKNOWN, Example
from .tiling import GRID, round_up

CUT_SHORT = 0.15  # of patches, along each axis, to end in padding as most frames do


class Patches:
    """Draws from each example in proportion to its area."""

    def __init__(self, examples: Sequence[Example], size: int, flip: bool, seed: int) -> None:
        sizes = np.array([example.shape[:2] for example in examples])
        self._shape = [min(size, round_up(int(longest))) for longest in sizes.max(0)]
        areas = np.maximum(sizes, self._shape).prod(1)
        self._shares = areas / areas.sum()
        self._examples = [_whole_pixels(example) for example in examples]
        self._padding = np.zeros(examples[0].shape[2], np.float16)
        self._padding[-3:] = UNKNOWN
        self._flip, self._rng = flip, np.random.default_rng(seed)

    def draw(self, count: int) -> NDArray[np.float16]:
        """[count, height, width, channels], padded as `denoise` pads."""
        batch = np.empty((count, *self._shape, len(self._padding)), np.float16)
        padding = _whole_pixels(self._padding)
        chosen = self._rng.choice(len(self._examples), count, p=self._shares)
        for patch, index in zip(_whole_pixels(batch), chosen, strict=True):
            crop = self._crop(self._examples[index])
            height, width = crop.shape
            patch[:height, :width] = crop
            patch[height:] = patch[:, width:] = padding
        return batch

    def _crop(self, example: NDArray[Any]) -> NDArray[Any]:
        for size in self._shape:
            place, short, cut, mirror = self._rng.random(4).tolist()
            size = min(size - int(cut * GRID) * (short < CUT_SHORT), len(example))
            start = int(place * (len(example) - size + 1))
            example = example[start : start + size][:: -1 if self._flip and mirror < 0.5 else 1].T
        return example


def _whole_pixels(array: NDArray[np.float16]) -> NDArray[Any]:
    """A view with each pixel as one element, which NumPy mirrors several times as fast."""
    return array.view(f"V{array.itemsize * array.shape[-1]}")[..., 0]
