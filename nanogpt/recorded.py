"""A recorded function that is fed from the host at each replay."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from . import _core
from .autograd import grad_mode

ALIGNMENT = 64  # in words: each part of an input starts where any device can bind it


class Recorded:
    """A program whose changing inputs all travel to the device in one buffer."""

    def __init__(
        self, device: str, shapes: dict[str, tuple[int, ...]], function: Callable[..., None]
    ) -> None:
        parts, at = {}, 0
        for name, shape in shapes.items():
            parts[name] = slice(at, at + math.prod(shape))
            at += math.prod(shape) + -math.prod(shape) % ALIGNMENT
        self._host = np.zeros(at, np.int32)
        self._input = _core.allocate(device, "int32", self._host.shape)
        self._views = {name: self._host[part] for name, part in parts.items()}
        inputs = {name: self._input[part].reshape(shapes[name]) for name, part in parts.items()}
        with grad_mode(True):
            self.program = _core.record(lambda: function(**inputs))[0]

    def run(self, floats: dict[str, ArrayLike], **integers: ArrayLike) -> None:
        for name, value in floats.items():
            self._views[name].view(np.float32)[:] = value
        for name, value in integers.items():
            self._views[name][:] = np.ravel(value)
        _core.write(self._input, self._host)
        self.program.run()
