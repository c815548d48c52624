"""Layers without a window: linear maps, norms, dropout and embeddings."""

from numpy.typing import ArrayLike

from .. import _core, ops, random
from ..arguments import number
from ..autograd import no_grad
from ..ids import ids_on
from ..tensor import Tensor, require_tensor

__all__ = ["batch_norm", "dropout", "embedding", "layer_norm", "linear", "rms_norm"]


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    activation: str | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    """`activation(x @ weight + bias) + residual`, in one kernel and in x's precision.

    The activation is None, "gelu", "silu" or "relu2".
    """
    dtype = require_tensor(x)._dtype_name
    return _core.layers(x, None, activation, False, residual, dtype, (weight, None, bias))


def rms_norm(x: Tensor, gain: Tensor | None = None, *, epsilon: float = 1e-8) -> Tensor:
    """`x / sqrt(mean(x**2) + epsilon) * gain`, over the last axis."""
    return _core.norm(x, (gain, None, False, epsilon))


def layer_norm(
    x: Tensor, gain: Tensor | None = None, bias: Tensor | None = None, *, epsilon: float = 1e-5
) -> Tensor:
    """`rms_norm(x - mean(x)) * gain + bias`, over the last axis."""
    return _core.norm(x, (gain, bias, True, epsilon))


def batch_norm(
    x: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    gain: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    training: bool,
    momentum: float = 0.1,
    epsilon: float = 1e-5,
) -> Tensor:
    """Normalises each channel of x [batch, channels, ...]. The other tensors are [channels].

    With `training` it uses the batch's own mean and variance, and moves the running ones towards
    them in place, by the share `momentum`. Without, it uses the running ones.
    """
    if require_tensor(x).ndim < 2:
        raise ValueError(f"x must be [batch, channels, ...], not {x.shape}")
    given = {"running_mean": running_mean, "running_var": running_var, "gain": gain, "bias": bias}
    for name, t in given.items():
        if t is not None and require_tensor(t).shape != x.shape[1:2]:
            raise ValueError(f"{name} must have shape {x.shape[1:2]}, not {t.shape}")
    channels = (x.shape[1], *[1] * (x.ndim - 2))
    wide, axes = x.astype("float32"), (0, *range(2, x.ndim))
    if training:
        count = x.size // max(x.shape[1], 1)
        if count == 1:
            raise ValueError(f"training needs more than one value in each channel of {x.shape}")
        mean = ops.mean(wide, axis=axes)
        centred = wide - mean.reshape(channels)
        variance = ops.mean(centred**2, axis=axes)
        with no_grad():
            if running_mean is not None and count:
                running_mean += momentum * (mean - running_mean)
            if running_var is not None and count:
                running_var += momentum * (variance * (count / (count - 1)) - running_var)
    elif running_mean is None or running_var is None:
        raise ValueError("without training, batch_norm needs running_mean and running_var")
    else:
        centred, variance = wide - running_mean.reshape(channels), running_var
    scale = ops.rsqrt(variance.astype("float32") + epsilon) * (1 if gain is None else gain)
    shift = 0 if bias is None else bias.reshape(channels)
    return _core.map("fma", centred, scale.reshape(channels), shift).astype(x.dtype)


def dropout(x: Tensor, rate: float = 0.5, *, training: bool = True) -> Tensor:
    """Zeroes a share `rate` of x, and scales the rest up. `ng.random.seed` decides which."""
    if number("rate", rate, "[0, 1)") == 0 or not training:
        return require_tensor(x)
    return _core.dropout(x, rate, random.next_seed(require_tensor(x).device), 0, None)


def embedding(ids: ArrayLike | Tensor, table: Tensor) -> Tensor:
    """`table[ids]`."""
    dtype = require_tensor(table)._dtype_name
    return _core.embed(ids_on(table.device, ids, len(table)), table, dtype)
