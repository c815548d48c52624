"""Cutting a frame into tiles that give exactly the result of the whole.

The network runs on *windows*, all of one size so that one program serves them. Of each result only
the *core* is kept: what is at least the overlap away from any edge that is not the frame's.
"""

import bisect
import itertools
from collections.abc import Callable
from typing import NamedTuple

GRID = 16  # the network pools four times; a window off this grid would pool other pixels together


class Span(NamedTuple):
    """A tile along one axis, cut off at the image's edge."""

    window: slice
    core: slice


class Axis(NamedTuple):
    window: int
    spans: list[Span]


class Tiling(NamedTuple):
    rows: Axis
    columns: Axis

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.window, self.columns.window

    @property
    def area(self) -> int:
        return self.rows.window * self.columns.window

    @property
    def tile_count(self) -> int:
        return len(self.rows.spans) * len(self.columns.spans)


def round_up(size: int) -> int:
    return size + -size % GRID


def _axis(size: int, window: int, overlap: int) -> Axis:
    """The last window is slid back to end with the padded image."""
    last = round_up(size) - window
    starts = [*range(0, last, max(window - 2 * overlap, GRID)), last]
    edges = [0, *(start + window - overlap for start in starts[:-1]), size]
    spans = [
        Span(slice(start, min(start + window, size)), slice(*core))
        for start, core in zip(starts, itertools.pairwise(edges), strict=True)
    ]
    return Axis(window, spans)


def _axes(size: int, overlap: int) -> list[Axis]:
    """The smallest window for each number of tiles."""
    padded = round_up(size)
    inner = padded - 2 * overlap
    steps = {round_up(-(-inner // count)) for count in range(1, inner // GRID + 1)}
    return [_axis(size, window, overlap) for window in {padded, *(s + 2 * overlap for s in steps)}]


def choose_tiling(
    height: int, width: int, overlap: int, fits: Callable[[tuple[int, int]], bool]
) -> Tiling:
    """The tiling with the least work whose window fits; or, if none does, the smallest window."""
    whole = Tiling(*(_axis(size, round_up(size), overlap) for size in (height, width)))
    if fits(whole.shape):
        return whole
    pairs = itertools.product(_axes(height, overlap), _axes(width, overlap))
    by_area = sorted(itertools.starmap(Tiling, pairs), key=lambda t: (t.area, t.shape))
    # Memory grows with the area, though not quite in step with it.
    small = by_area[: bisect.bisect_left(by_area, True, key=lambda t: not fits(t.shape))]
    by_work = sorted(small, key=lambda t: t.area * t.tile_count)
    return next((tiling for tiling in by_work if fits(tiling.shape)), by_area[0])
