"""Measurements beside the training step. They change nothing."""

import functools
import operator
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core, ops
from ..autograd import grad_mode, gradients, no_grad
from ..history import Statistics
from ..ids import IGNORED, Batch
from ..model import GPT
from ..tensor import Tensor

NEAR_ZERO = 1e-8


def weight_norm(tensors: Iterable[Tensor]) -> Tensor:
    with no_grad():
        return ops.sqrt(functools.reduce(operator.add, (ops.sum(t * t) for t in tensors)))


def accuracy(model: GPT, batch: Batch) -> float:
    ids, targets = batch
    with no_grad():
        hits = sum(
            np.count_nonzero(ops.argmax(model(row[None])[0], axis=-1).numpy() == wanted)
            for row, wanted in zip(ids, targets, strict=True)
        )
    return int(hits) / max(int(np.count_nonzero(targets != IGNORED)), 1)


def _statistics(values: NDArray[Any]) -> Statistics:
    x = values.astype(np.float64)
    with np.errstate(invalid="ignore"):
        figures = (
            x.mean(),
            x.std(),
            x.min(),
            x.max(),
            np.linalg.norm(x),
            (abs(x) < NEAR_ZERO).mean(),
        )
    return Statistics._make([*map(float, figures), bool(np.isfinite(x).all())])


def weight_statistics(tensors: Mapping[str, Tensor]) -> dict[str, Statistics]:
    return {name: _statistics(t.numpy()) for name, t in tensors.items()}


def gradient_statistics(model: GPT, batch: Batch) -> dict[str, Statistics]:
    """Of the batch's gradients at the weights as they are now, without dropout."""
    with grad_mode(True):
        loss = model.loss(*batch)
    scale = loss._loss_scale
    found = dict(gradients(loss, _core.full(model.device, "float32", (), scale)))
    named = model.parameters().items()
    return {name: _statistics(found[t].numpy() / scale) for name, t in named if t in found}
