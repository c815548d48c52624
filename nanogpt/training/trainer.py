"""The Trainer class."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..arguments import integer, number
from ..errors import DivergedError, Error
from ..history import History, LogEntry
from ..ids import checked_ids
from ..model import GPT
from ..tensor import Tensor
from .adamw import AdamW
from .data import Batches, Corpus, Data, read_documents
from .progress import ProgressBar
from .step import Step

MAX_RECORDED_SHAPES = 4
VALIDATIONS = 10  # in a run
VALIDATION_BATCHES = 8  # in each but the last


def trapezoid(step: int, steps: int) -> float:
    """The default schedule: up over the first 5% of the steps, and down over the last 70%."""
    return min((step + 1) / max(0.05 * steps, 1), 1, (steps - step) / (0.7 * steps))


class Trainer:
    """Trains the parameters of a model that have `requires_grad`.

    Args:
        batch_size: Sequences in each step of `fit`.
        learning_rate: The rate of `step`, and the peak of `fit`'s schedule.
        weight_decay: For matrices; gains and biases do not decay.
        clip_norm: The largest norm of all gradients together, or None.
        dropout: On the embedding and on each block's two branches.
        seed: Of the batches and of dropout.

    Attributes:
        steps_done: By this trainer.
    """

    def __init__(
        self,
        model: GPT,
        batch_size: int = 32,
        optimizer: str = "adamw",
        learning_rate: float = 1e-3,
        seed: int = 0,
        *,
        betas: tuple[float, float] = (0.9, 0.99),
        epsilon: float = 1e-8,
        weight_decay: float = 0.1,
        clip_norm: float | None = 1.0,
        dropout: float = 0.0,
        label_smoothing: float = 0.0,
    ) -> None:
        if not isinstance(model, GPT):
            raise TypeError(f"model must be a GPT, not {model!r}")
        if optimizer != "adamw":
            raise ValueError(f"optimizer must be 'adamw', not {optimizer!r}")
        self.model = model
        self.batch_size = integer("batch_size", batch_size, 1)
        self.learning_rate = number("learning_rate", learning_rate)
        self.steps_done = 0
        beta1, beta2 = (number("betas", beta, "[0, 1)") for beta in betas)
        self._settings = (
            beta1,
            beta2,
            number("epsilon", epsilon, "[1e-30, inf)"),
            number("weight_decay", weight_decay),
            0.0 if clip_norm is None else number("clip_norm", clip_norm, "(0, inf)"),
        )
        self._dropout = number("dropout", dropout, "[0, 1)")
        self._smoothing = number("label_smoothing", label_smoothing, "[0, 1]")
        self._rng = np.random.default_rng(integer("seed", seed))
        self._dropout_seed = int(self._rng.integers(2**32))
        self._optimizer: AdamW | None = None
        self._structure: list[tuple[Tensor, bool]] = []
        self._steps: dict[tuple[int, ...], Step] = {}

    def step(self, ids: ArrayLike | Tensor, targets: ArrayLike | Tensor) -> Tensor:
        """One update on ids and targets [batch, length]. Targets of -1 do not count.

        Returns the loss before the update, without waiting for it: `float(loss)` waits. If a
        gradient is not finite, the model is left as it was.
        """
        vocab_size = self.model.config.vocab_size
        x, y = checked_ids(ids, vocab_size), checked_ids(targets, vocab_size, targets=True)
        self.model._check_batch_shape(x.shape)
        if y.shape != x.shape:
            raise ValueError(f"targets must have the ids' shape {x.shape}, not {y.shape}")
        return self._update(x, y, number("learning_rate", self.learning_rate))

    def fit(
        self,
        data: Data,
        steps: int = 1000,
        *,
        validation: float | Data | None = 0.1,
        schedule: Callable[[int, int], float] = trapezoid,
        progress: bool = False,
    ) -> History:
        """Trains on windows drawn at random from the data, and returns the log.

        Ctrl-C raises KeyboardInterrupt, and leaves the model and `model.history` as they were
        after the last whole step.

        Args:
            data: A path, or a list of paths, texts or conversations, or an array of token ids.
            validation: The share to hold back from the end of the data, other data, or None.
            schedule: From (step, steps) to a factor for the learning rate.
            progress: Whether to show a progress bar.

        Raises:
            DivergedError: The loss is no longer finite.
        """
        steps = integer("steps", steps, 1)
        corpus, held_out = self._corpus(data), None
        if isinstance(validation, float | int):
            corpus, held_out = corpus.split(number("validation", validation, "[0, 1)"))
        elif validation is not None:
            held_out = self._corpus(validation)
        length = self.model.config.block_size
        batches = Batches(corpus, self.model.tokenizer, length, self.batch_size, self._rng)
        self.model._note_training(corpus.has_conversations)
        history = self.model.history = History()
        with ProgressBar(steps, progress) as bar:
            try:
                self._run(batches, held_out, steps, schedule, bar)
            except KeyboardInterrupt:
                history.interrupted = True
                raise
        return history

    def _run(
        self,
        batches: Batches,
        held_out: Corpus | None,
        steps: int,
        schedule: Callable[[int, int], float],
        bar: ProgressBar,
    ) -> None:
        log_every = min(max(steps // 100, 1), 50)
        validate_every = log_every * max(steps // (VALIDATIONS * log_every), 1)
        start = since = time.perf_counter()
        tokens = 0
        for done in range(1, steps + 1):
            ids, targets = batches.draw()
            rate = number("the learning rate", self.learning_rate * schedule(done - 1, steps))
            loss = self._update(ids, targets, rate)
            tokens += ids.size
            if done % log_every and done not in (1, steps):
                bar.advance()
                continue
            loss_now, norm = self._check_progress(loss)
            now = time.perf_counter()
            validate = done == steps or done % validate_every == 0
            checked = self._validate(held_out, done == steps) if held_out and validate else None
            speed = tokens / (now - since)
            entry = LogEntry(self.steps_done, loss_now, rate, norm, now - start, speed, checked)
            self.model.history.entries.append(entry)
            bar.advance(self.model.history)
            tokens, since = 0, time.perf_counter()

    def _check_progress(self, loss: Tensor) -> tuple[float, float]:
        value, state = float(loss), self._current_optimizer().state()
        if not math.isfinite(value) or (state["skip"] and state["loss_scale"] == 1):
            raise DivergedError(
                f"training diverged by step {self.steps_done}, with a loss of {value} and a "
                f"gradient norm of {state['grad_norm']}; try a lower learning rate"
            )
        return value, float(state["grad_norm"])

    def _validate(self, held_out: Corpus, whole: bool) -> float:
        count = len(held_out) if whole else VALIDATION_BATCHES * self.batch_size
        return self.model._mean_loss(*held_out.sample(self.model.config.block_size, count))

    def _corpus(self, data: Data) -> Corpus:
        return Corpus.of(read_documents(data), self.model.tokenizer, self.model.config.vocab_size)

    def _current_optimizer(self) -> AdamW:
        """Starts afresh if the model's tensors, or the choice of which ones train, have changed."""
        structure = [(t, t.requires_grad) for t in self.model.parameters().values()]
        if self._optimizer is None or structure != self._structure:
            trained = [t for t, wanted in structure if wanted]
            if not trained:
                raise Error("no parameter has requires_grad; a quantised model needs an adapter")
            self._steps, self._optimizer = {}, None
            self._optimizer = AdamW(trained, scaled=self.model._dtypes.training == "float16")
            self._structure = structure
            self.model._note_training()
        return self._optimizer

    def _update(self, ids: NDArray[np.int32], targets: NDArray[np.int32], rate: float) -> Tensor:
        with self.model._lock:
            optimizer = self._current_optimizer()
            if ids.shape not in self._steps:
                if len(self._steps) == MAX_RECORDED_SHAPES:
                    del self._steps[next(iter(self._steps))]
                step = Step(self.model, optimizer, ids.shape, self._dropout, self._smoothing)
                self._steps[ids.shape] = step
            seed = self._dropout_seed, self.steps_done % 2**32
            loss = self._steps[ids.shape].run(ids, targets, (rate, *self._settings), seed)
            self.steps_done += 1
            return loss
