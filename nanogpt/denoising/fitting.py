"""Training a U-Net."""

import contextlib
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .. import compiler, nn, ops, optim
from ..arguments import integer, number
from ..autograd import grad_mode, no_grad
from ..errors import DivergedError, Error
from ..tensor import Tensor, asarray
from ..training.plan import Schedule
from ..training.progress import ProgressBar
from . import layers, tza
from .pairs import UNKNOWN, Example
from .patches import Patches
from .tiling import GRID
from .workspace import Network

UNTRAINED = "untrained"  # the note in a file of random weights
LOSSES = {"absolute": nn.absolute_loss, "squared": nn.squared_loss}
CHECK_STEPS = 50  # between checks that the weights are sound
PATIENCE = 4  # checks in a row that may fail, since training can recover from a spike
PROBE_PATCHES = 8
REPORT_SECONDS = 0.5


def default_rate(network: Network) -> float:
    return 1e-3 if tza.note_in(network.file) == UNTRAINED else 2e-4


@dataclass
class Recipe:
    """The arguments of `UNet.fit`, which describes them."""

    steps: int
    batch_size: int
    patch_size: int
    learning_rate: float
    schedule: Schedule
    loss: str
    flip: bool
    seed: int

    def __post_init__(self) -> None:
        for name, least in ("steps", 1), ("batch_size", 1), ("patch_size", GRID), ("seed", 0):
            setattr(self, name, integer(name, getattr(self, name), least))
        if self.patch_size % GRID:
            raise ValueError(f"patch_size must be a multiple of {GRID}, not {self.patch_size}")
        self.learning_rate = number("learning_rate", self.learning_rate, "(0, inf)")
        if not callable(self.schedule):
            raise TypeError(f"schedule must be an ng.Schedule, not {self.schedule!r}")
        if self.loss not in tuple(LOSSES):
            raise ValueError(f"loss must be {' or '.join(LOSSES)}, not {self.loss!r}")


class Learner:
    """A copy of a network's weights in float32, and the compiled functions that work on it."""

    def __init__(self, network: Network, loss: str) -> None:
        self._network, self._loss = network, loss
        self.parameters = {
            name: asarray(array, device=network.device, requires_grad=True)
            for name, array in layers.arrays_in(network.file, network.large).items()
        }
        self.optimizer = optim.AdamW(self.parameters, betas=(0.9, 0.99), weight_decay=0)
        self.step, self.error = compiler.compile(self._step), compiler.compile(self._error)

    def _losses(self, batch: Tensor, loss: str) -> tuple[Tensor, Tensor]:
        """Their sum, and how many there are."""
        batch = batch.transpose(0, 3, 1, 2)
        x, target = batch[:, :-3].astype(self._network.dtype), batch[:, -3:].astype("float32")
        result = layers.forward(self.parameters, self._network.large, x).astype("float32")
        # The last ReLU only where it is right: elsewhere it would hide a wrong result's gradient.
        result = ops.where(target > 0, result, nn.relu(result))
        known = (target != UNKNOWN).astype("float32")
        total = ops.sum(LOSSES[loss](result, target, reduction="none") * known)
        return total, ops.maximum(ops.sum(known), 1)

    def _step(self, batch: Tensor) -> Tensor:
        with grad_mode(True):
            self.optimizer.zero_grad()
            total, count = self._losses(batch, self._loss)
            # Adam ignores the scale, and a sum keeps float16 gradients mid-range for any batch.
            total.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
        return total / count

    def _error(self, batch: Tensor) -> Tensor:
        with no_grad():
            total, count = self._losses(batch, "absolute")
        return total / count


class Run:
    """One call of `fit`.

    Attributes:
        sound: The latest weights that passed a check, if any have.
    """

    def __init__(self, network: Network, examples: Sequence[Example], recipe: Recipe) -> None:
        self._recipe, self._learner = recipe, Learner(network, recipe.loss)
        self._patches = Patches(examples, recipe.patch_size, recipe.flip, recipe.seed)
        self._device = network.device
        self._probes = [self._batch() for _ in range(0, PROBE_PATCHES, recipe.batch_size)]
        self._first_error = self._latest_error = self._probe()
        self._losses: list[float] = []
        self._pending: list[Tensor] = []  # losses that have not been waited for
        self._done = self._checked = self._sound_steps = 0
        self.sound: layers.Arrays | None = None

    def train(self, progress: bool) -> NDArray[np.float32]:
        steps, next_report = self._recipe.steps, 0.0
        try:
            with ProgressBar(progress, steps, 0) as bar:
                while self._done < steps:
                    self._step()
                    if self._done % CHECK_STEPS == 0 or self._done == steps:
                        self._check_or_give_up()
                    if time.monotonic() >= next_report or self._done == steps:
                        bar.note(f"loss {self._collect_losses():.3g}")
                        next_report = time.monotonic() + REPORT_SECONDS
                    bar.show(self._done, self._done / steps, None)
        finally:
            if self._checked < self._done:
                with contextlib.suppress(Error):  # a lost device must not hide why the run ended
                    self._check()
        return np.array(self._losses, np.float32)

    def _batch(self) -> Tensor:
        return asarray(self._patches.draw(self._recipe.batch_size), device=self._device)

    def _step(self) -> None:
        recipe, learner = self._recipe, self._learner
        share = recipe.schedule(self._done, recipe.steps)
        learner.optimizer.learning_rate = recipe.learning_rate * share
        self._pending.append(learner.step(self._batch()))
        self._done += 1

    def _collect_losses(self) -> float:
        latest = [loss.item() for loss in self._pending]
        self._losses += latest
        self._pending.clear()
        return float(np.mean(latest))

    def _probe(self) -> float:
        """The mean error on patches that stay the same."""
        return float(np.mean([self._learner.error(batch).item() for batch in self._probes]))

    def _check(self) -> None:
        """Keeps the weights if they still learn, fit a file, and are not far worse than before."""
        learner = self._learner
        arrays = {name: w.numpy().copy() for name, w in learner.parameters.items()}
        finite = all(map(tza.can_hold, arrays.values())) and math.isfinite(
            learner.optimizer.grad_norm.item()
        )
        self._latest_error = self._probe() if finite else math.inf
        if self._latest_error <= 2 * self._first_error + 0.01:
            self.sound, self._sound_steps = arrays, self._done
        self._checked = self._done

    def _check_or_give_up(self) -> None:
        self._check()
        unsound = self._done - self._sound_steps
        if unsound >= PATIENCE * CHECK_STEPS or (unsound and self._done == self._recipe.steps):
            kept = f"those of step {self._sound_steps}" if self.sound else "those that it had"
            raise DivergedError(
                f"training diverged: by step {self._done} the mean error went from "
                f"{self._first_error:.3g} to {self._latest_error:.3g}. The UNet's weights are "
                f"{kept}; try a learning_rate below {self._recipe.learning_rate:g}"
            )
