"""Checkpoints: a model file with the optimiser's state in the browser library's form, and the rest
of a run in training_run.json."""

import dataclasses
import json
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..arguments import integer, number
from ..device import PRECISIONS
from ..errors import FormatError
from ..files import decode_tensors, encode_tensors, write_model
from ..files.json_limits import decode_json
from ..files.members import BEST, LOG, MOMENTS, RUN, SETTINGS, blame
from ..history import History, LogEntry, Statistics
from ..model import GPT
from ..model.weights import place
from .plan import MOST_STEPS, Plan, Schedule
lazy from .trainer import Trainer

VERSION = 1
LONGEST_BROWSER_LOG = 1000
LONGEST_HISTORY = 20_000  # entries; five times as many would be more JSON than can be read


def save(trainer: Trainer, path: str | os.PathLike[str]) -> None:
    model, optimizer, options = trainer.model, trainer._stepper().optimizer, trainer.options
    state = optimizer.state()
    # An adapter may have been renamed since the optimiser was made.
    present = {t: name for name, t in model.parameters().items()}
    names = {name: present[t] for name, t in optimizer.parameters.items()}
    moments = {}
    for name, tensors in optimizer.moments.items():
        suffix = "m" if len(tensors) == 2 else "momentum"
        moments[f"{names[name]}/{suffix}"] = np.stack([t.numpy() for t in tensors], -1)
    settings = {
        "learningRate": trainer.learning_rate,
        "beta1": options.betas[0],
        "beta2": options.betas[1],
        "accBeta1": options.betas[0] ** (int(state["step"]) + 1),
        "accBeta2": options.betas[1] ** (int(state["step"]) + 1),
        "epsilon": options.epsilon,
        "weightDecay": options.weight_decay,
        "clipNorm": options.clip_norm,
        "orthoGrad": options.orthogonal_gradients,
        "batchSize": trainer.batch_size,
        "step": int(state["step"]),
    }
    run = {
        "version": VERSION,
        "options": dataclasses.asdict(options),
        "precision": model.precision,
        "quantization": model.quantization,
        "steps_done": trainer.steps_done,
        "state": {
            name: state[name].tolist() for name in ("good_steps", "loss_scale", "correction")
        },
        "plan": trainer._plan and dataclasses.asdict(trainer._plan),
        "best_step": trainer._best and trainer._best[0],
        "history": list(map(dataclasses.asdict, _thinned(model.history.entries))),
    }
    file = model._to_file()
    file.extras |= {MOMENTS: encode_tensors(moments), SETTINGS: json.dumps(settings).encode()}
    file.extras[RUN] = json.dumps(run).encode()
    file.extras[LOG] = json.dumps(_browser_log(model.history, trainer.batch_size)).encode()
    if trainer._best and trainer._best[0] != trainer.steps_done:
        file.extras[BEST] = encode_tensors(
            {names[k]: t.numpy() for k, t in trainer._best[1].items()}
        )
    write_model(path, file)


def _thinned(entries: list[LogEntry]) -> list[LogEntry]:
    stride = len(entries) // LONGEST_HISTORY + 1
    counted = enumerate(entries, 1 - len(entries))
    return [entry for i, entry in counted if i % stride == 0 or entry.weight_norm is not None]


def _browser_log(history: History, batch_size: int) -> list[dict[str, Any]]:
    log = []
    for entry in history.entries[:: min(-len(history) // LONGEST_BROWSER_LOG, -1)][::-1]:
        fields = {
            "step": entry.step,
            "duration": round(1000 * entry.seconds),
            "time": round(1000 * entry.seconds),
            "batchSize": batch_size,
            "learningRate": entry.learning_rate,
            "tokensPerSecond": entry.tokens_per_second,
            "trainingMetrics": {"loss": entry.loss},
        }
        if entry.validation_loss is not None:
            fields["validationMetrics"] = {"loss": entry.validation_loss}
        log.append(fields)
    return log


def saved_precision(extras: Mapping[str, bytes]) -> str:
    precision = _json(extras, RUN).get("precision", "auto")
    if precision not in ("auto", *PRECISIONS):
        raise FormatError(f"the checkpoint is damaged: its precision is {precision!r}")
    return str(precision)


def is_finished(extras: Mapping[str, bytes]) -> bool:
    match _json(extras, RUN):
        case {"plan": {"finished": True}}:
            return True
    return False


def _json(extras: Mapping[str, bytes], name: str) -> dict[str, Any]:
    with blame("the checkpoint is damaged"):
        return decode_json(name, extras.get(name, b"{}"))


def restore(cls: type[Trainer], model: GPT, **arguments: Any) -> Trainer:
    """A trainer from what came with a loaded model."""
    extras = dict(model._file.extras)
    if MOMENTS not in extras or SETTINGS not in extras:
        raise FormatError("this is a model without optimiser state; use Trainer(ng.load(...))")
    settings, run = _json(extras, SETTINGS), _json(extras, RUN)
    if run.get("version", VERSION) != VERSION:
        raise FormatError(f"checkpoint version {run['version']} needs a later nanogpt")
    try:
        if run.get("quantization"):
            model.quantize(run["quantization"])
        trainer = cls(
            model,
            settings.get("batchSize", 32),
            learning_rate=settings["learningRate"],
            **(run["options"] if run else _browser_options(settings)),
            **arguments,
        )
        step = integer("step", settings["step"], 0, MOST_STEPS)
        trainer.steps_done = integer("steps_done", run.get("steps_done", step), 0, MOST_STEPS)
        _restore_optimizer(trainer, decode_tensors(extras[MOMENTS]), step, run)
        _restore_run(trainer, run, decode_tensors(extras[BEST]) if BEST in extras else {})
    except (KeyError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise FormatError(f"the checkpoint's training state is damaged: {error!r}") from error
    return trainer


def _browser_options(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "betas": (settings["beta1"], settings["beta2"]),
        "epsilon": settings["epsilon"],
        "weight_decay": settings["weightDecay"],
        "clip_norm": settings.get("clipNorm") or None,
        "orthogonal_gradients": bool(settings.get("orthoGrad")),
        "dropout": settings.get("dropout", 0),
        "layer_drop": settings.get("layerDrop", 0),
        "label_smoothing": settings.get("labelSmoothing", 0),
    }


def _restore_optimizer(
    trainer: Trainer, stored: Mapping[str, Any], step: int, run: Mapping[str, Any]
) -> None:
    """The tensors that have moments are the ones that were being trained."""
    moments = {key.rpartition("/")[0]: array for key, array in stored.items()}
    parameters = trainer.model.parameters()
    if unknown := sorted(moments.keys() - parameters.keys()):
        raise ValueError(f"there are moments for {unknown[0]}, which the model lacks")
    for name, t in parameters.items():
        t.requires_grad = name in moments
    optimizer = trainer._stepper().optimizer
    for name, tensors in optimizer.moments.items():
        if moments[name].shape != (*tensors[0].shape, len(tensors)):
            raise ValueError(f"the moments of {name} have the shape {moments[name].shape}")
        for i, t in enumerate(tensors):
            t[...] = moments[name][..., i]
    correction = [1 - beta**step for beta in trainer.options.betas]
    with np.errstate(over="raise"):
        optimizer.set_state(**{"step": step, "correction": correction} | run.get("state", {}))


def _restore_run(trainer: Trainer, run: Mapping[str, Any], best: Mapping[str, Any]) -> None:
    model = trainer.model
    if run.get("plan"):
        trainer._plan = Plan(**run["plan"] | {"schedule": Schedule(**run["plan"]["schedule"])})
    if run.get("best_step"):
        trained = trainer._stepper().optimizer.parameters
        weights = {
            name: place(name, best[name], model.device) if best else t.detach().copy()
            for name, t in trained.items()
        }
        trainer._best = integer("best_step", run["best_step"]), weights
    model.history = History(list(map(_entry, run.get("history", []))))


def _entry(fields: dict[str, Any]) -> LogEntry:
    tables = "weights", "gradients"
    for key in tables:
        fields[key] = fields[key] and {name: Statistics(*row) for name, row in fields[key].items()}
    entry = LogEntry(**fields)
    for field in dataclasses.fields(entry):
        value = getattr(entry, field.name)
        may_be_absent = value is None and field.default is None
        if field.name not in tables and not may_be_absent:
            math.isfinite(value)  # raises unless it is a number that a float can hold
    number("seconds", entry.seconds)
    return entry
