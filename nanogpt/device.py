"""Devices, and the precisions that they offer."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from . import _core
from .errors import DeviceError

PRECISIONS = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}


@dataclass(frozen=True)
class Device:
    """Something that can run the library's work.

    Attributes:
        id: What to pass as `device=`: "cpu", "vulkan:0", ...
        kind: "cpu", "discrete", "integrated", or "software" for a Vulkan driver on the CPU.
        memory: In bytes.
        features: The kernel tier, followed by what else it offers.
    """

    id: str
    name: str
    kind: str
    memory: int
    features: tuple[str, ...]


def found_devices() -> Iterator[Device]:
    """Vulkan is not touched until the second one is asked for."""
    rows = itertools.takewhile(bool, map(_core.describe_device, itertools.count()))
    return (Device(*row[:4], tuple(row[4].split())) for row in rows if row)


def devices() -> list[Device]:
    """The CPU, followed by every Vulkan device."""
    return list(found_devices())


def describe(device_id: str) -> Device:
    """Asking about the CPU does not touch Vulkan."""
    return next(device for device in found_devices() if device.id == device_id)


def synchronize(device: str | None = None) -> None:
    """Waits until the device has finished all that it was given."""
    _core.synchronize(device)


class Abilities(NamedTuple):
    """The fields of ng_device (csrc/backend.h) that decide which types to use."""

    id: str
    half_storage: bool
    half_activations: bool
    fast_f16: bool
    fastest_matmul: str


def open_device(device: str | None) -> Abilities:
    return Abilities(*_core.open_device(device))


class Precision(NamedTuple):
    """The dtypes that a `precision=` argument stands for on one device."""

    training: str  # of activations and their gradients
    weights: str  # the rest are for generation
    products: str
    cache: str


def choose_precision(device: Abilities, precision: str) -> Precision:
    if precision == "auto":
        training = device.fastest_matmul
        weights = "float16" if device.half_activations else "float32"
    elif precision in PRECISIONS:
        training = weights = PRECISIONS[precision]
    else:
        raise ValueError(f"precision must be auto, {', '.join(PRECISIONS)}, not {precision!r}")
    if weights != "float32" and not device.half_storage:
        raise DeviceError(f"{device.id} has no 16-bit storage, which {precision} needs; use fp32")
    if not device.half_activations:
        return Precision("float32", weights, "float32", "float32")
    return Precision(training, weights, weights if device.fast_f16 else "float32", weights)
