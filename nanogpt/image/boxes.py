"""Non-maximum suppression. Each choice depends on the one before, so it runs on the host."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arguments import integer, number
from ..tensor import Operand, Tensor, asarray, common_device

Floats = NDArray[np.floating[Any]]


def non_max_suppression(
    boxes: Operand,
    scores: Operand,
    iou_threshold: float = 0.5,
    *,
    max_boxes: int | None = None,
    score_threshold: float = -math.inf,
) -> Tensor:
    """The indices of the boxes that no better, chosen box overlaps, the best first.

    Args:
        boxes: Rows of two opposite corners, such as (top, left, bottom, right).
        iou_threshold: The most intersection over union that does not count as overlap.
        score_threshold: Only boxes that score more are chosen.
    """
    most = number("iou_threshold", iou_threshold, "[0, 1]")
    return _choose(
        boxes, scores, max_boxes, score_threshold, lambda s, iou: np.where(iou > most, np.nan, s)
    )[0]


def soft_non_max_suppression(
    boxes: Operand,
    scores: Operand,
    sigma: float = 0.5,
    *,
    max_boxes: int | None = None,
    score_threshold: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """The same, but each choice multiplies the other scores by exp(-iou**2 / sigma).

    Returns:
        The indices, and the scores that those boxes had when they were chosen.
    """
    sigma = number("sigma", sigma, "(0, inf)")
    return _choose(
        boxes, scores, max_boxes, score_threshold, lambda s, iou: s * np.exp(-(iou**2) / sigma)
    )


def _choose(
    boxes: Operand,
    scores: Operand,
    max_boxes: int | None,
    least: float,
    lowered: Callable[[Floats, Floats], Floats],
) -> tuple[Tensor, Tensor]:
    corners, left = np.asarray(boxes, float), np.asarray(scores, float)
    corners = corners if corners.size else corners.reshape(0, 4)
    if left.ndim != 1 or corners.shape != (len(left), 4):
        raise ValueError(f"boxes must be [n, 4] and scores [n], not {corners.shape}, {left.shape}")
    most = len(left) if max_boxes is None else integer("max_boxes", max_boxes)
    low, high = np.minimum(corners.T[:2], corners.T[2:]), np.maximum(corners.T[:2], corners.T[2:])
    areas, indices = np.prod(high - low, axis=0), np.arange(len(left))
    chosen: list[int] = []
    final: list[float] = []
    while len(chosen) < most and (alive := left > least).any():
        indices, left = indices[alive], left[alive]
        best = int(left.argmax())
        box = indices[best]
        chosen.append(int(box))
        final.append(left[best])
        sides = np.minimum(high[:, indices], high[:, [box]]) - np.maximum(
            low[:, indices], low[:, [box]]
        )
        shared = np.prod(sides.clip(0), axis=0)
        left = lowered(left, shared / np.maximum(areas[indices] + areas[box] - shared, 1e-300))
        left[best] = np.nan
    device = common_device((boxes, scores))
    return asarray(chosen, dtype="int64", device=device), asarray(
        final, dtype="float32", device=device
    )
