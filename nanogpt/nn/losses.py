"""Losses."""

from numpy.typing import ArrayLike

from .. import _core
from ..ids import ids_on
from ..tensor import Tensor, require_tensor

__all__ = ["cross_entropy"]


def cross_entropy(
    logits: Tensor, targets: ArrayLike | Tensor, *, label_smoothing: float = 0.0
) -> Tensor:
    """The mean loss of logits [..., classes] for targets [...]. Targets of -1 do not count."""
    require_tensor(logits)
    classes = logits.shape[-1] if logits.shape else 0
    targets = ids_on(logits.device, targets, classes, targets=True)
    return _core.cross_entropy(logits, targets, label_smoothing)
