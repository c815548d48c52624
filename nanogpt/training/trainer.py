"""The Trainer class."""

import dataclasses
import numbers
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..arguments import integer, number
from ..data import Data, Documents, TokenStore, as_documents, tokenize
from ..distributed import Ranks
from ..errors import Error
from ..files import read_model, select_tensors
from ..files.sources import Source
from ..history import History
from ..ids import checked_ids
from ..memory import check_training_fits
from ..model import GPT
from ..tensor import Tensor, same_tensors
from . import checkpoint as checkpoints
from .batches import Batches, Span
from .job import Job
from .optimizer import Optimizer
from .options import StepOptions
from .plan import Plan, Schedule
from .run import Run
from .step import Stepper

DEFAULT_STEPS = 1000
Path = str | os.PathLike[str]


class Trainer:
    """Trains the parameters of a model that have `requires_grad`.

    Args:
        batch_size: Sequences in each step of `fit`, on each rank.
        optimizer: "adamw"; "muon" for the blocks' matrices with AdamW for the rest; or "sgd", with
            the first beta as its momentum.
        learning_rate: The rate of `step`, and the peak of `fit`'s schedule.
        seed: Of the order of the data, of dropout and of layer drop.
        trainable: Sets `requires_grad`: "all", "last-layer" (with the output layer), or globs
            over the names in `model.parameters()`.
        communicator: An mpi4py communicator, whose ranks average their gradients.

    Keyword Args:
        betas, epsilon: Of AdamW.
        weight_decay: For matrices; gains and biases do not decay.
        clip_norm: The largest norm of all gradients together, or None.
        orthogonal_gradients: Removes from each gradient its part along the weight.
        dropout: On the embedding and on each block's two branches.
        layer_drop: Block i of n is skipped for a step with this chance times i / n.
        label_smoothing: The share of each target that is spread over the vocabulary.
        accumulation: Runs each batch in so many parts, which needs less memory.
        gradient_checkpointing: Runs each block twice, which needs less memory.

    Attributes:
        steps_done: By this trainer, also before it was saved. It is the place in the data too.
    """

    def __init__(
        self,
        model: GPT,
        batch_size: int = 32,
        optimizer: str = "adamw",
        learning_rate: float = 1e-3,
        seed: int = 0,
        *,
        trainable: str | Iterable[str] | None = None,
        communicator: Any = None,
        **options: Any,
    ) -> None:
        if not isinstance(model, GPT):
            raise TypeError(f"model must be a GPT, not {model!r}")
        self.model = model
        self.batch_size = integer("batch_size", batch_size, 1)
        self.learning_rate = number("learning_rate", learning_rate)
        self.options = StepOptions(optimizer, seed, **options)
        self.steps_done = 0
        self._ranks = Ranks(communicator)
        self._current: Stepper | None = None
        self._structure: list[Tensor] = []
        self._shapes_that_fit: set[tuple[int, ...]] = set()
        self._plan: Plan | None = None
        self._best: tuple[int, dict[str, Tensor]] | None = None  # a step and its weights
        self._job: Job | None = None
        if trainable is not None:
            self._choose(trainable)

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
        return self._update(x, y, self.learning_rate)

    def fit(self, data: Data, steps: int | None = None, **options: Any) -> History:
        """Trains on the data, and returns the log.

        The run ends at the first of `steps`, `epochs` and `seconds`; with none, after 1000 steps.
        Ctrl-C raises KeyboardInterrupt after the last whole step, from which `resume` can go on.

        Args:
            data: Paths of files or folders, texts, conversations, or an array of token ids.

        Keyword Args:
            epochs: Passes over the data; fractions work.
            seconds: Of training. The schedule then follows the clock.
            validation: The share to hold back from the data's end (0.1), other data, or None.
            schedule: A Schedule for the learning rate.
            context: Tokens in a window; by default the model's `block_size`.
            keep_best: Ends with the weights that had the lowest validation loss.
            metrics: Also measures "accuracy", or "statistics" of weights and gradients.
            callbacks: Functions of each LogEntry. One that returns True ends the run.
            progress: Shows a progress bar.
            checkpoint: A path to save to now and then, when interrupted, and at the end.
            checkpoint_every: Seconds; by default 10, or more where saving is slow.

        Raises:
            DivergedError: The loss is no longer finite. The last checkpoint is left as it is.
            OutOfMemoryError: The run cannot fit. Nothing has been done.
        """
        self._new_run(data, steps, **options).go()
        return self.model.history

    def start(self, data: Data, steps: int | None = None, **options: Any) -> Job:
        """`fit` in the background."""
        self._job = Job(self._new_run(data, steps, **options))
        return self._job

    def resume(
        self,
        data: Data,
        steps: int | None = None,
        *,
        validation: Data | None = None,
        **options: Any,
    ) -> History:
        """Goes on with the run that was interrupted or saved, as if it never had been.

        Args:
            data, validation: What that run was given.
            steps: A new total for the run.
            options: `callbacks`, `progress`, `checkpoint` and `checkpoint_every`, as in `fit`.
        """
        self._require_idle()
        plan = self._plan
        if plan is None:
            raise Error("this trainer has no run to resume; fit starts one from its present state")
        if (plan.validation is None) != (validation is not None):
            raise ValueError("validation must be given if, and only if, the run had such data")
        run = self._run(plan, data, validation, steps, options)
        run.go()
        return self.model.history

    def save(self, path: Path) -> None:
        """Saves the model with all that is needed to go on exactly. `ng.load` opens it too."""
        with self.model._lock:
            checkpoints.save(self, path)

    @classmethod
    def load(
        cls,
        source: Source,
        device: str | None = None,
        precision: str | None = None,
        *,
        allow_remote: bool = False,
        communicator: Any = None,
    ) -> Trainer:
        """Opens a checkpoint, or a file of the browser library that has its optimiser's state.

        Args:
            precision: By default that of the saved run.
        """
        file = read_model(source, allow_remote=allow_remote)
        precision = precision or checkpoints.saved_precision(file.extras)
        model = GPT._from_file(file, device, precision)
        return checkpoints.restore(cls, model, communicator=communicator)

    def _choose(self, trainable: str | Iterable[str]) -> None:
        parameters, last = self.model.parameters(), self.model.config.n_layer - 1
        output = self.model.config.output_name
        named = {"all": ["*"], "last-layer": [f"block_{last}_*", f"{output}*"]}
        globs = [trainable] if isinstance(trainable, str) else trainable
        globs = [glob for given in globs for glob in named.get(given, [given])]
        for glob in globs:
            if not select_tensors(glob, parameters):
                raise ValueError(f"{glob!r} matches none of {', '.join(list(parameters)[:6])}, ...")
        chosen = select_tensors(globs, parameters)
        if any(parameters[name]._dtype_name != "float32" for name in chosen):
            raise Error("quantised weights cannot be trained; train an adapter on them")
        for name, t in parameters.items():
            t.requires_grad = name in chosen

    def _require_idle(self) -> None:
        if self._job and self._job.state not in ("cancelled", "completed", "error"):
            raise Error(f"this trainer's job is {self._job.state}; cancel it, or wait for it")

    def _new_run(
        self,
        data: Data,
        steps: int | None,
        *,
        epochs: float | None = None,
        seconds: float | None = None,
        validation: float | Data | None = 0.1,
        schedule: Schedule | None = None,
        context: int | None = None,
        keep_best: bool = False,
        metrics: Sequence[str] = (),
        **options: Any,
    ) -> Run:
        self._require_idle()
        if (steps, epochs, seconds) == (None, None, None):
            steps = DEFAULT_STEPS
        given: Any = 0 if validation is None else validation
        share: Any = given if isinstance(given, numbers.Real) else None
        plan = Plan(
            steps, epochs, seconds, share, schedule or Schedule(), context, keep_best, metrics
        )
        plan.first_step = self.steps_done
        return self._run(plan, data, given if share is None else None, None, options)

    def _run(
        self,
        plan: Plan,
        data: Data,
        separate: Data | None,
        steps: int | None,
        options: dict[str, Any],
    ) -> Run:
        """Changes nothing until all has been checked."""
        documents = as_documents(data)
        store = self._tokenize(documents)
        if plan.fingerprint not in ("", store.fingerprint):
            raise ValueError(f"{documents.name} is not what the run was training on")
        span, held_out = Span.of(store).split(plan.validation or 0)
        if separate is not None:
            held_out = Span.of(self._tokenize(as_documents(separate)))
        context = integer(
            "context", plan.context or self.model.config.block_size, 1, self.model.config.block_size
        )
        batches = Batches(span, documents.name, self.model.tokenizer, context, self.options.seed)
        self._check_fit((self.batch_size, batches.length))
        resumed = plan is self._plan
        if steps not in (None, plan.steps):
            plan = dataclasses.replace(plan, steps=steps, epochs=None, seconds=None)
        history = self.model.history if resumed else History()
        run = Run(self, plan, history, batches, held_out, **options)
        self._stepper(in_run=resumed)
        if not resumed:
            self._best = None
        plan.fingerprint, plan.finished = store.fingerprint, False
        self._plan, self.model.history = plan, history
        self.model._note_training(store.mask is not None)
        return run

    def _tokenize(self, documents: Documents) -> TokenStore:
        model = self.model
        if model.tokenizer and not model.tokenizer.can_chat and documents.has_conversations:
            model.tokenizer = model.tokenizer.for_chat()
        return tokenize(documents, model.tokenizer, model.config.vocab_size)

    def _check_fit(self, shape: tuple[int, ...]) -> None:
        if shape not in self._shapes_that_fit:
            model, o = self.model, self.options
            half = model._dtypes.training != "float32"
            check_training_fits(
                model.config,
                model.device,
                shape[0],
                o.accumulation,
                context=shape[1],
                trained=model._trained_size(),
                half=half,
                checkpointing=o.gradient_checkpointing,
            )
            self._shapes_that_fit.add(shape)

    def _stepper(self, in_run: bool = False) -> Stepper:
        """Starts afresh if the model's tensors, or the choice of which ones train, have changed."""
        parameters = self.model.parameters()
        trained = {name: t for name, t in parameters.items() if t.requires_grad}
        structure = [*parameters.values(), *trained.values()]
        if self._current is None or not same_tensors(structure, self._structure):
            if in_run:
                raise Error(
                    "the model's adapter or trained tensors are no longer those of this run; put "
                    "them back and resume, or start a new run"
                )
            if not trained:
                raise Error("no parameter has requires_grad; a quantised model needs an adapter")
            self._current = self._best = self._plan = None
            optimizer = Optimizer(trained, self.options, self.model._dtypes.training)
            self._current = Stepper(
                self.model, optimizer, self.options, self._ranks, self.steps_done
            )
            self._structure = structure
            self.model._note_training()
        return self._current

    def _update(
        self, ids: NDArray[np.int32], targets: NDArray[np.int32], rate: float, in_run: bool = False
    ) -> Tensor:
        self._check_fit(ids.shape)
        with self.model._lock:
            stepper = self._stepper(in_run)
            try:
                return stepper.step(ids, targets, number("learning_rate", rate))
            finally:
                self.steps_done = stepper.steps_done

    def _memory(self) -> int:
        stepper = self._stepper()
        moments = (t for tensors in stepper.optimizer.moments.values() for t in tensors)
        tensors = [*self.model.parameters().values(), *moments]
        return stepper.arena_bytes + sum(t.nbytes for t in tensors)
