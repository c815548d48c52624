"""Resizing, cropping and warping."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from .. import _core, ops
from ..arguments import integer
from ..dtypes import INEXACT
from ..tensor import Operand, Tensor, asarray, require_tensor

Method = Literal["bilinear", "nearest"]
Edges = Literal["constant", "nearest", "reflect", "wrap"]
ROUNDING = 1e-3  # of a pixel: a point this close to an edge is within it


def _batch(image: Tensor) -> Tensor:
    """As [count, height, width, channels]."""
    shape = require_tensor(image).shape
    shape = (*shape, 1) if len(shape) == 2 else shape
    if len(shape) < 3 or 0 in shape[-3:-1]:
        raise ValueError(
            f"an image is [..., height, width, channels] with pixels, not {image.shape}"
        )
    return image.reshape(math.prod(shape[:-3]), *shape[-3:])


def _like(result: Tensor, image: Tensor) -> Tensor:
    """With the axes that `_batch` took away or added."""
    if image.ndim == 2:
        return result[0, :, :, 0]
    return result.reshape(*image.shape[:-3], *result.shape[1:])


def _size(size: Sequence[int]) -> tuple[int, int]:
    if np.shape(size) != (2,):
        raise ValueError(f"size must be (height, width), not {size!r}")
    return integer("height", size[0], 1), integer("width", size[1], 1)


def _choice(name: str, value: str, *choices: str) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def _blended_type(image: Tensor) -> str:
    return image._dtype_name if image._dtype_name in INEXACT else "float32"


def _blend(first: Tensor, second: Tensor, share: Tensor) -> Tensor:
    return _core.map("blend", first, second, share)


def resize(
    image: Tensor, size: Sequence[int], *, method: Method = "bilinear", align_corners: bool = False
) -> Tensor:
    """To (height, width). The two images' edges coincide, or else their corner pixels' centres."""
    _choice("method", method, "bilinear", "nearest")
    result = _batch(image)
    for axis, new in enumerate(_size(size), 1):
        old, places = result.shape[axis], np.arange(new)
        at = (
            places * (old - 1) / max(new - 1, 1)
            if align_corners
            else (places + 0.5) * old / new - 0.5
        )
        at = np.clip(at, 0, old - 1)
        if method == "nearest":
            result = ops.take(result, np.floor(at + 0.5 + 1e-9).astype(int), axis=axis)
            continue
        first, second = (
            ops.take(result, side(at).astype(int), axis=axis) for side in (np.floor, np.ceil)
        )
        share = asarray(
            (at % 1).reshape(-1, *[1] * (3 - axis)), dtype="float32", device=image.device
        )
        result = _blend(first, second, share)
    return _like(result if method == "nearest" else result.astype(_blended_type(image)), image)


def _within(index: Tensor, size: int, edges: Edges) -> Tensor:
    if edges == "wrap":
        return index % size
    if edges == "reflect":
        index = index % (2 * size)
        return ops.minimum(index, 2 * size - 1 - index)
    return ops.clip(index, 0, size - 1)


def _sample(
    images: Tensor, which: Tensor, y: Tensor, x: Tensor, method: Method, edges: Edges, fill: float
) -> Tensor:
    """The pixels at (y, x) of images[which], all of which broadcast."""
    _choice("method", method, "bilinear", "nearest")
    _choice("edges", edges, "constant", "nearest", "reflect", "wrap")
    count, height, width, channels = images.shape
    table = images.reshape(count * height * width, channels)

    def pixels(row: Tensor, column: Tensor) -> Tensor:
        r, c = row.astype("int32"), column.astype("int32")
        inside = _within(r, height, edges), _within(c, width, edges)
        found = ops.take(table, (which * height + inside[0]) * width + inside[1], axis=0)
        if edges != "constant":
            return found
        outside = asarray(
            fill, dtype=images.dtype if method == "nearest" else "float32", device=images.device
        )
        return ops.where(((r == inside[0]) & (c == inside[1]))[..., None], found, outside)

    if method == "nearest":
        return pixels(ops.floor(y + 0.5), ops.floor(x + 0.5))
    top, left = ops.floor(y.detach()), ops.floor(x.detach())
    across = (x - left)[..., None]
    upper, lower = (
        _blend(pixels(row, left), pixels(row, left + 1), across) for row in (top, top + 1)
    )
    return _blend(upper, lower, (y - top)[..., None]).astype(_blended_type(images))


def crop_and_resize(
    images: Tensor,
    boxes: Operand,
    size: Sequence[int],
    box_indices: Operand | None = None,
    *,
    method: Method = "bilinear",
    fill: float = 0,
) -> Tensor:
    """A crop [height, width, channels] for each box, with gradients for the boxes too.

    Args:
        boxes: Rows of (top, left, bottom, right), where 0 and 1 are the centres of the outermost
            pixels. What lies beyond those is `fill`.
        box_indices: The image that each box is in. One image needs none.
    """
    batch, device = _batch(images), images.device
    corners = asarray(boxes, dtype="float32", device=device)
    if corners.ndim != 2 or corners.shape[1] != 4:
        raise ValueError(f"boxes must be [count, 4], not {corners.shape}")
    if box_indices is None and len(batch) == 1:
        box_indices = np.zeros(len(corners), int)
    if box_indices is None or np.shape(box_indices) != corners.shape[:1]:
        raise ValueError(f"box_indices must name one of the {len(batch)} images for each box")
    which = ops.take(ops.arange(len(batch), dtype="int32", device=device), box_indices, axis=0)
    points, inside = [], []
    for axis, count in enumerate(_size(size)):
        last = batch.shape[axis + 1] - 1
        shares = asarray(
            np.linspace(0, 1, count) if count > 1 else [0.5], dtype="float32", device=device
        )
        at = _blend(corners[:, axis, None], corners[:, axis + 2, None], shares) * last
        points.append(at[:, None] if axis else at[..., None])
        inside.append((points[-1] >= -ROUNDING) & (points[-1] <= last + ROUNDING))
    crops = _sample(batch, which[:, None, None], points[0], points[1], method, "nearest", fill)
    outside = asarray(fill, dtype=crops.dtype, device=device)
    crops = ops.where((inside[0] & inside[1])[..., None], crops, outside)
    return crops[..., 0] if images.ndim == 2 else crops


def transform(
    image: Tensor,
    matrix: Operand,
    size: Sequence[int] | None = None,
    *,
    method: Method = "bilinear",
    edges: Edges = "constant",
    fill: float = 0,
) -> Tensor:
    """A projective transform, with gradients for the matrix too.

    Args:
        matrix: [3, 3], or one for each image. It takes a pixel (x, y, 1) of the result to the point
            of the image that it shows.
        edges: What lies outside the image: `fill`, the nearest pixel, a mirror image or a repeat.
    """
    batch, device = _batch(image), image.device
    m = asarray(matrix, dtype="float32", device=device)
    if m.shape not in ((3, 3), (*image.shape[:-3], 3, 3)):
        raise ValueError(f"matrix must be [3, 3] or one for each of {image.shape}, not {m.shape}")
    m = m.reshape(math.prod(m.shape[:-2]), 3, 3, 1, 1)
    rows, columns = (
        ops.arange(n, dtype="float32", device=device)
        for n in (batch.shape[1:3] if size is None else _size(size))
    )
    x, y, w = (m[:, i, 0] * columns + (m[:, i, 1] * rows[:, None] + m[:, i, 2]) for i in range(3))
    on_horizon = w == 0
    w = ops.where(on_horizon, 1, w)
    y, x = (ops.where(on_horizon, -2, point / w) for point in (y, x))
    which = ops.arange(len(batch), dtype="int32", device=device)[:, None, None]
    return _like(_sample(batch, which, y, x, method, edges, fill), image)


def rotate(
    image: Tensor,
    radians: Operand,
    *,
    center: Sequence[float] | None = None,
    method: Method = "bilinear",
    edges: Edges = "constant",
    fill: float = 0,
) -> Tensor:
    """Anticlockwise, by one angle or one for each image, about the middle or the point (y, x)."""
    y, x = ((n - 1) / 2 for n in _batch(image).shape[1:3]) if center is None else center
    angle = asarray(radians, dtype="float32", device=image.device)
    c, s = ops.cos(angle), ops.sin(angle)
    zero = 0 * c
    entries = [c, -s, x - c * x + s * y, s, c, y - s * x - c * y, zero, zero, zero + 1]
    matrix = ops.stack(entries, axis=-1).reshape(*angle.shape, 3, 3)
    return transform(image, matrix, method=method, edges=edges, fill=fill)
