"""One training step, recorded for one batch shape."""

import math

import numpy as np
from numpy.typing import NDArray

from .. import _core
from ..autograd import grad_mode, gradients
from ..model import GPT
from ..tensor import Tensor
from .adamw import SETTINGS, AdamW

ALIGNMENT = 64  # in words: each part of the input starts where any device can bind it


class Step:
    """Everything that changes between replays travels to the device in one buffer."""

    def __init__(
        self, model: GPT, optimizer: AdamW, shape: tuple[int, ...], dropout: float, smoothing: float
    ) -> None:
        sizes = [SETTINGS.itemsize // 4, 2, math.prod(shape), math.prod(shape)]
        starts = np.cumsum([0] + [size + -size % ALIGNMENT for size in sizes]).tolist()
        parts = [slice(start, start + size) for start, size in zip(starts, sizes, strict=False)]
        self._host = np.zeros(starts[-1], np.int32)
        self._input = _core.allocate(model.device, "int32", self._host.shape)
        self._settings, self._seed, self._ids, self._targets = (self._host[part] for part in parts)
        settings, seed, ids, targets = (self._input[part] for part in parts)

        def step() -> Tensor:
            network = model._training_network(dropout, seed)
            loss = network.loss(ids.reshape(shape), targets.reshape(shape), smoothing)
            optimizer.update(gradients(loss, optimizer.loss_scale()), settings)
            return loss.detach()

        with grad_mode(True):
            self.program, self._loss = _core.record(step)

    def run(
        self,
        ids: NDArray[np.int32],
        targets: NDArray[np.int32],
        settings: tuple[float, ...],
        seed: tuple[int, int],
    ) -> Tensor:
        self._settings.view(np.float32)[:] = settings
        self._seed.view(np.uint32)[:] = seed
        self._ids[:] = ids.reshape(-1)
        self._targets[:] = targets.reshape(-1)
        _core.write(self._input, self._host)
        self.program.run()
        return self._loss.copy()
