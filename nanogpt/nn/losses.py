"""Losses. Each takes the prediction, and then a target of the same shape.

`reduction` is "mean", "sum", or "none" for each element's own loss. They are computed in float32.
"""

import numpy as np

from .. import _core, ops
from ..arguments import number
from ..ids import IGNORED, ids_on
from ..tensor import Operand, Tensor, asarray, require_tensor
from .activations import log_softmax, relu, softplus

__all__ = [
    "absolute_loss",
    "cosine_loss",
    "cross_entropy",
    "hinge_loss",
    "huber_loss",
    "log_loss",
    "sigmoid_cross_entropy",
    "squared_loss",
]


def _pair(prediction: Tensor, target: Operand) -> tuple[Tensor, Tensor]:
    """Shapes like (n, 1) and (n,) would broadcast to a loss that looks right and is not."""
    wanted = asarray(target, dtype="float32", device=require_tensor(prediction).device)
    if wanted.shape != prediction.shape:
        raise ValueError(f"the prediction has shape {prediction.shape}, the target {wanted.shape}")
    return prediction.astype("float32"), wanted


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    return losses if reduction == "none" else (ops.mean if reduction == "mean" else ops.sum)(losses)


def absolute_loss(prediction: Tensor, target: Operand, *, reduction: str = "mean") -> Tensor:
    return _reduced(abs(ops.subtract(*_pair(prediction, target))), reduction)


def squared_loss(prediction: Tensor, target: Operand, *, reduction: str = "mean") -> Tensor:
    return _reduced(_core.map("squared_difference", *_pair(prediction, target)), reduction)


def huber_loss(
    prediction: Tensor, target: Operand, *, delta: float = 1.0, reduction: str = "mean"
) -> Tensor:
    """Half the squared error up to `delta`, and a straight line beyond."""
    delta = number("delta", delta, "(0, inf)")
    error = absolute_loss(prediction, target, reduction="none")
    curved = ops.minimum(error, delta)
    return _reduced(curved * (error - 0.5 * curved), reduction)


def hinge_loss(prediction: Tensor, target: Operand, *, reduction: str = "mean") -> Tensor:
    """max(0, 1 - prediction) where the target is above 0, and max(0, 1 + prediction) elsewhere."""
    scores, labels = _pair(prediction, target)
    return _reduced(relu(1 - ops.where(labels > 0, scores, -scores)), reduction)


def log_loss(
    probabilities: Tensor, target: Operand, *, epsilon: float = 1e-7, reduction: str = "mean"
) -> Tensor:
    """Binary cross-entropy. `epsilon` keeps the logarithms finite."""
    p, labels = _pair(probabilities, target)
    losses = (labels - 1) * ops.log(1 - p + epsilon) - labels * ops.log(p + epsilon)
    return _reduced(losses, reduction)


def sigmoid_cross_entropy(logits: Tensor, target: Operand, *, reduction: str = "mean") -> Tensor:
    """log_loss(sigmoid(logits), target), without the loss of precision."""
    x, labels = _pair(logits, target)
    return _reduced((1 - labels) * softplus(x) + labels * softplus(-x), reduction)


def cosine_loss(
    prediction: Tensor, target: Operand, *, axis: int = -1, reduction: str = "mean"
) -> Tensor:
    """1 - the cosine between the vectors along `axis`."""
    a, b = _pair(prediction, target)
    scales = [ops.rsqrt(ops.sum(x * x, axis=axis) + 1e-12) for x in (a, b)]
    return _reduced(1 - ops.sum(a * b, axis=axis) * scales[0] * scales[1], reduction)


def cross_entropy(
    logits: Tensor, targets: Operand, *, label_smoothing: float = 0.0, reduction: str = "mean"
) -> Tensor:
    """Softmax cross-entropy of logits [..., classes].

    Targets are class numbers [...], of which -1 does not count, or probabilities [..., classes].
    """
    classes = logits.shape[-1] if require_tensor(logits).shape else 0
    smoothing = number("label_smoothing", label_smoothing, "[0, 1]")
    counted: Tensor | float = 1
    if classes and np.ndim(targets) == logits.ndim:
        shares = _pair(logits, targets)[1]
    else:
        ids = ids_on(logits.device, targets, classes, targets=True)
        if reduction == "mean":
            return _core.cross_entropy(logits, ids, smoothing)
        if ids.shape != logits.shape[:-1]:
            raise ValueError(f"targets must have shape {logits.shape[:-1]}, not {ids.shape}")
        shares = ids[..., None] == ops.arange(classes, dtype="int32", device=logits.device)
        counted = ids[..., None] != IGNORED
    shares = (shares * (1 - smoothing) + smoothing / max(classes, 1)) * counted
    terms = ops.where(shares == 0, 0, log_softmax(logits.astype("float32")))  # not 0 * -inf
    return _reduced(-ops.sum(shares * terms, axis=-1), reduction)
