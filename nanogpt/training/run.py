"""The loop of a training run."""

import dataclasses
import math
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NoReturn

from ..arguments import number
from ..autograd import no_grad
from ..compiler import compile
from ..errors import DivergedError
from ..files import check_writable
from ..history import History, LogEntry
from ..ids import Batch
from ..tensor import Tensor
from . import metrics
from .batches import Batches, Span
from .plan import Plan
from .progress import ProgressBar
from .validation import Validation
lazy from .trainer import Trainer

LOGS, VALIDATIONS = 100, 10  # in a run, about
MOST_STEPS_UNLOGGED = 50
SAVING_SHARE = 0.05  # of the time, at most, unless the user sets the period
LEAST_SAVE_PERIOD = 10.0

Callback = Callable[[LogEntry], object]


def _mark(progress: float, marks: int) -> int:
    """How many of so many evenly spaced marks a run has passed."""
    return int(progress * marks + 1e-9)


class Run:
    """Carries out a trainer's plan, from wherever it stands."""

    def __init__(
        self,
        trainer: Trainer,
        plan: Plan,
        history: History,
        batches: Batches,
        held_out: Span,
        callbacks: Callback | Iterable[Callback] = (),
        progress: bool = False,
        checkpoint: str | os.PathLike[str] | None = None,
        checkpoint_every: float | None = None,
    ) -> None:
        if checkpoint is not None and trainer._ranks.rank == 0:
            check_writable(Path(checkpoint))
        if checkpoint_every is not None:
            number("checkpoint_every", checkpoint_every)
        callbacks = [callbacks] if callable(callbacks) else list(callbacks)
        if not all(map(callable, callbacks)):
            raise TypeError(f"callbacks must be functions, not {callbacks!r}")
        self.history = history
        self._trainer, self._plan, self._batches = trainer, plan, batches
        rows = -(-trainer.batch_size // trainer.options.accumulation)
        self._validation = Validation(trainer.model, held_out, rows, batches.length)
        self._weight_norm = compile(metrics.weight_norm)
        self._callbacks, self._progress = callbacks, progress and trainer._ranks.rank == 0
        self._checkpoint, self._save_every = checkpoint, checkpoint_every
        self._next_save = plan.elapsed + (
            LEAST_SAVE_PERIOD if checkpoint_every is None else checkpoint_every
        )
        self._rows = trainer.batch_size * trainer._ranks.size
        by_epochs = plan.epochs and math.ceil(plan.epochs * batches.per_epoch / self._rows)
        self._most_steps = min(plan.steps or math.inf, by_epochs or math.inf)
        self._tokens, self._busy = 0, 0.0  # since the last entry

    @property
    def done(self) -> int:
        return self._trainer.steps_done - self._plan.first_step

    @property
    def progress(self) -> float:
        by_time = self._plan.elapsed / self._plan.seconds if self._plan.seconds else 0
        return min(max(self.done / self._most_steps, by_time), 1)

    @property
    def remaining(self) -> float | None:
        """Seconds, at the speed so far."""
        return self._plan.elapsed * (1 / self.progress - 1) if self.progress else None

    def go(self, may_continue: Callable[[], bool] = lambda: True) -> None:
        """`may_continue` is asked before each step, and may wait."""
        self.history.interrupted = True
        with ProgressBar(self._progress, self._most_steps, self.done) as bar:
            try:
                self._catch_up()
                while self.progress < 1 and may_continue():
                    entry = self._step()
                    bar.show(self.done, self.progress, self.history if entry else None)
                    if entry and self._call_back(entry):
                        break
                self._catch_up()
            except KeyboardInterrupt:
                bar.note("stopped" if self._checkpoint is None else "stopped; saving")
                self._save()
                raise
            finally:
                self.history.steps = self.done
            if self.progress < 1:
                self._save()
            else:
                self._finish()
                bar.show(self.done, 1, self.history)

    def _call_back(self, entry: LogEntry) -> bool:
        """Whether a callback on any rank asks to stop."""
        return self._trainer._ranks.total(sum(call(entry) is True for call in self._callbacks)) > 0

    def _step(self) -> LogEntry | None:
        trainer, plan, start = self._trainer, self._plan, time.perf_counter()
        before = self.progress
        steps = max(self.done / before, 1) if plan.seconds and before else self._most_steps
        steps = steps if steps < math.inf else 1e9  # before the first step has been timed
        rate = trainer.learning_rate * plan.schedule(self.done, steps)
        first = trainer.steps_done * self._rows + trainer._ranks.rank * trainer.batch_size
        batch = self._batches.take(first, trainer.batch_size)
        loss = trainer._update(*batch, rate, in_run=True)
        self._tokens += batch[0].size * trainer._ranks.size
        self._busy += self._count_time(start)
        entry, thorough = None, self._validation_is_due()
        passed = _mark(self.progress, LOGS) > _mark(before, LOGS)
        if thorough or passed or self.done == 1 or self.done % MOST_STEPS_UNLOGGED == 0:
            entry = self._log(loss, rate, batch, thorough)
        if self._checkpoint is not None and plan.elapsed >= self._next_save and self.progress < 1:
            self._check_finite(loss)
            self._save()
        return entry

    def _validation_is_due(self) -> bool:
        return _mark(self.progress, VALIDATIONS) > self._plan.validations

    def _catch_up(self) -> None:
        """Ctrl-C or the clock may have come between a step and its validation, without which the
        run could end with other weights. A new total of steps moves the marks."""
        if self._validation_is_due():
            self._validate()
        self._plan.validations = _mark(self.progress, VALIDATIONS)

    def _count_time(self, start: float) -> float:
        """Rank 0's clock decides for all."""
        seconds = self._trainer._ranks.from_first(time.perf_counter() - start)
        self._plan.elapsed += seconds
        return seconds

    def _check_finite(self, loss: Tensor) -> tuple[float, float]:
        value, state = float(loss), self._trainer._stepper().optimizer.state()
        if not math.isfinite(value) or (state["skip"] and state["loss_scale"] == 1):
            self._diverged(f"a loss of {value} and a gradient norm of {state['grad_norm']}")
        return value, float(state["grad_norm"])

    def _diverged(self, signs: str) -> NoReturn:
        raise DivergedError(
            f"training diverged by step {self._trainer.steps_done}, with {signs}; "
            "try a lower learning rate"
        )

    def _log(self, loss: Tensor, rate: float, batch: Batch, thorough: bool) -> LogEntry:
        trainer, start = self._trainer, time.perf_counter()
        value, norm = self._check_finite(loss)
        speed = self._tokens / (self._busy + time.perf_counter() - start)
        more = self._measure(batch) if thorough else {}
        self._count_time(start)
        self._tokens, self._busy = 0, 0.0
        seconds, memory = self._plan.elapsed, trainer._memory()
        entry = LogEntry(trainer.steps_done, value, rate, norm, seconds, speed, memory, **more)
        self.history.entries.append(entry)
        trainer.model._file.meta["training"] = {
            "steps": entry.step,
            "learningRate": trainer.learning_rate,
            "batchSize": self._rows,
            "loss": value,
        }
        return entry

    def _measure(self, batch: Batch) -> dict[str, Any]:
        model, trained = self._trainer.model, self._trainer._stepper().optimizer.parameters
        found: dict[str, Any] = {"weight_norm": float(self._weight_norm(list(trained.values())))}
        if not math.isfinite(found["weight_norm"]):
            self._diverged(f"a weight norm of {found['weight_norm']}")
        found["validation_loss"] = self._validate()
        if "accuracy" in self._plan.metrics:
            found["accuracy"] = metrics.accuracy(model, batch)
            if self._validation:
                found["validation_accuracy"] = metrics.accuracy(model, self._validation.sample())
        if "statistics" in self._plan.metrics:
            part = max(len(batch[0]) // self._trainer.options.accumulation, 1)
            found["weights"] = metrics.weight_statistics(trained)
            found["gradients"] = metrics.gradient_statistics(
                model, (batch[0][:part], batch[1][:part])
            )
        return found

    def _validate(self) -> float | None:
        loss = None
        if self._validation:
            loss = self._trainer._ranks.from_first(self._validation.loss(whole=False))
            self._consider(loss)
        self._plan.validations = _mark(self.progress, VALIDATIONS)
        return loss

    def _consider(self, loss: float) -> None:
        """Keeps a copy of the weights if they are the best so far."""
        plan, trainer = self._plan, self._trainer
        if plan.keep_best and loss < (math.inf if plan.best_loss is None else plan.best_loss):
            trained = trainer._stepper().optimizer.parameters
            trainer._best = (
                trainer.steps_done,
                {name: t.detach().copy() for name, t in trained.items()},
            )
            plan.best_loss = loss

    def _finish(self) -> None:
        """The checkpoint has the last weights, so that the run can be extended from it."""
        trainer, history = self._trainer, self.history
        self._plan.finished = True
        self._save()
        if trainer._best and trainer._best[0] != trainer.steps_done:
            step, weights = trainer._best

            @no_grad()
            def restore() -> None:
                for name, t in trainer._stepper().optimizer.parameters.items():
                    t[...] = weights[name]

            compile(restore)()  # as one program, which Ctrl-C cannot stop half way
            history.kept_step = step
        if history.entries and self._validation:
            loss = self._validation.loss(whole=True)
            history.entries[-1] = dataclasses.replace(history.entries[-1], validation_loss=loss)
        history.interrupted = False

    def _save(self) -> None:
        start = time.perf_counter()
        if self._checkpoint is not None and self._trainer._ranks.rank == 0 and self.done:
            self._trainer.save(self._checkpoint)
        period = max(LEAST_SAVE_PERIOD, (time.perf_counter() - start) / SAVING_SHARE)
        self._next_save = self._plan.elapsed + (
            period if self._save_every is None else self._save_every
        )
