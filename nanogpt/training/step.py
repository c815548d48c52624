"""Training steps, each recorded once for its batch shape."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _core, ops
from ..autograd import no_grad
from ..distributed import Ranks
from ..ids import IGNORED
from ..model import GPT
from ..recorded import Recorded
from ..tensor import Tensor
from ..updater import Gradients, Settings, zeros_like
from .backward import Pass
from .optimizer import Optimizer
from .options import StepOptions

MAX_RECORDED_SHAPES = 4
SETTINGS_WORDS = len(Settings._fields)
DROPOUT_STREAM, LAYER_STREAM = 1, 2  # of the seed's random numbers


class Stepper:
    """Runs a step as one program, or in parts whose gradients add up before the update.

    Attributes:
        steps_done: Including those whose update was skipped.
    """

    def __init__(
        self, model: GPT, optimizer: Optimizer, options: StepOptions, ranks: Ranks, steps_done: int
    ) -> None:
        self.optimizer, self.steps_done = optimizer, steps_done
        self._model, self._options, self._ranks = model, options, ranks
        self._passes: dict[tuple[int, ...], Recorded] = {}
        self._loss = ops.zeros((), device=model.device)
        self._counter = ops.zeros((), dtype="int32", device=model.device)
        self._counter[...] = steps_done
        self._dropout_seed = int(
            np.random.default_rng([options.seed, DROPOUT_STREAM]).integers(2**30)
        )
        self._sums: dict[Tensor, Tensor] = {}
        self._unfinished = False  # whether the sums hold a part of a step
        if options.accumulation > 1 or ranks.size > 1:
            self._sums = {w: zeros_like(w) for w in optimizer.parameters.values()}
            self._finish = Recorded(
                model.device, {"settings": (SETTINGS_WORDS,), "step": ()}, self._record_finish
            )

    @property
    def arena_bytes(self) -> int:
        return sum(recorded.program.arena_bytes for recorded in self._passes.values())

    def step(self, ids: NDArray[np.int32], targets: NDArray[np.int32], rate: float) -> Tensor:
        settings = self.optimizer.settings(rate)
        try:
            if self._sums:
                self._step_in_parts(ids, targets, settings)
            else:
                self._run_pass(ids, targets, 0, settings=settings, share=1)
            self.steps_done += 1
        except BaseException:  # only the device knows whether the update has happened
            self.steps_done = int(self._counter)
            raise
        return self._loss.copy()

    def _step_in_parts(
        self, ids: NDArray[np.int32], targets: NDArray[np.int32], settings: tuple[float, ...]
    ) -> None:
        parts = self._options.accumulation
        total = max(self._ranks.total(int(np.count_nonzero(targets != IGNORED))), 1)
        if self._unfinished:  # not done on the failure itself, when it could well fail too
            with no_grad():
                self._clear_sums()
        self._unfinished = True
        self._loss[...] = 0
        pieces = zip(np.array_split(ids, parts), np.array_split(targets, parts), strict=True)
        for part, (x, y) in enumerate(pieces, self._ranks.rank * parts):
            if len(x):
                self._run_pass(x, y, part, share=np.count_nonzero(y != IGNORED) / total)
        for t in [*self._sums.values(), self._loss] if self._ranks.size > 1 else []:
            values = t.numpy()
            self._ranks.add_up(values.ravel("K"))
            if t.device != "cpu":
                t[...] = values
        self._finish.run({"settings": settings}, step=self.steps_done + 1)
        self._unfinished = False

    def _run_pass(
        self, ids: NDArray[np.int32], targets: NDArray[np.int32], part: int, **floats: ArrayLike
    ) -> None:
        layers = self._model.config.n_layer
        if ids.shape not in self._passes:
            if len(self._passes) == MAX_RECORDED_SHAPES:
                del self._passes[next(iter(self._passes))]
            shapes = {"ids": ids.shape, "targets": ids.shape, "seed": (2,), "gates": (layers,)}
            shapes |= {"share": (), "settings": (SETTINGS_WORDS,), "step": ()}
            self._passes[ids.shape] = Recorded(self._model.device, shapes, self._record_pass)
        if self._options.layer_drop:
            rng = np.random.default_rng([self._options.seed, LAYER_STREAM, self.steps_done])
            chances = self._options.layer_drop * np.arange(layers) / layers
            floats["gates"] = rng.random(layers) >= chances
        seed = self._dropout_seed + part, self.steps_done
        self._passes[ids.shape].run(
            floats, ids=ids, targets=targets, seed=seed, step=self.steps_done + 1
        )

    def _record_pass(
        self,
        ids: Tensor,
        targets: Tensor,
        seed: Tensor,
        gates: Tensor,
        share: Tensor,
        settings: Tensor,
        step: Tensor,
    ) -> None:
        gates, share = _core.reinterpret(gates, "float32"), _core.reinterpret(share, "float32")
        forward = Pass(self._model, self._options, ids, targets, seed, gates)
        loss, gradients = forward.run(self.optimizer.field("loss_scale") * share)
        if self._sums:
            for w, gradient in gradients:
                self._sums[w] += gradient
            self._loss += loss * share
        else:
            self._update(gradients, settings, step)
            self._loss[...] = loss

    def _record_finish(self, settings: Tensor, step: Tensor) -> None:
        self._update(self._sums.items(), settings, step)
        self._clear_sums()

    def _update(self, gradients: Gradients, settings: Tensor, step: Tensor) -> None:
        self.optimizer.update(gradients, settings)
        self._counter[...] = step

    def _clear_sums(self) -> None:
        for total in self._sums.values():
            _core.assign(total, 0)
