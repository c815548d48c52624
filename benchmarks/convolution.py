"""Convolution and pooling beside PyTorch: single layers, and training steps of small classifiers.

Ours is true fp32. On a GPU, PyTorch convolves in TF32, as it does by default.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from common import Benchmark, Row, Settings, beside, seconds_per_call

import nanogpt as ng


class Layer(NamedTuple):
    function: str
    image: tuple[int, ...]
    weight: tuple[int, ...] | None
    options: dict[str, Any]


def conv(batch: int, inputs: int, outputs: int, side: int, taps: int, **options: int) -> Layer:
    weight = outputs, inputs // options.get("groups", 1), taps, taps
    return Layer("conv2d", (batch, inputs, side, side), weight, {"padding": taps // 2} | options)


LAYERS = {
    "3x3-16": conv(32, 16, 16, 32, 3),
    "3x3-32": conv(2, 32, 32, 128, 3),
    "3x3-64": conv(8, 64, 64, 56, 3),
    "3x3-128": conv(8, 128, 128, 28, 3),
    "3x3-256": conv(8, 256, 256, 14, 3),
    "3x3-512": conv(1, 512, 512, 7, 3),
    "3x3-halving": conv(8, 64, 128, 56, 3, stride=2),
    "3x3-to-rgb": conv(2, 32, 3, 128, 3),
    "1x1": conv(8, 256, 64, 28, 1),
    "1x1-widening": conv(8, 64, 256, 28, 1),
    "7x7-stem": conv(4, 3, 64, 224, 7, stride=2),
    "depthwise": conv(8, 144, 144, 28, 3, groups=144),
    "depthwise-7x7": conv(8, 96, 96, 28, 7, groups=96),
    "grouped": conv(8, 128, 128, 28, 3, groups=32),
    "mnist-first": conv(64, 1, 32, 28, 3),
    "mnist-second": conv(64, 32, 64, 14, 3),
    "lenet": conv(64, 6, 16, 14, 5, padding=0),
    "tiny": conv(1, 4, 4, 4, 3),
    "transposed": Layer("conv_transpose2d", (8, 64, 28, 28), (64, 64, 4, 4), {"stride": 2}),
    "1d": Layer("conv1d", (8, 64, 1024), (64, 64, 5), {"padding": 2}),
    "3d": Layer("conv3d", (2, 16, 16, 32, 32), (32, 16, 3, 3, 3), {"padding": 1}),
    "max-pool": Layer("max_pool2d", (64, 32, 28, 28), None, {"kernel_size": 2}),
    "max-pool-3x3": Layer("max_pool2d", (4, 64, 112, 112), None, {"kernel_size": 3, "stride": 2}),
    "avg-pool": Layer("avg_pool2d", (64, 32, 28, 28), None, {"kernel_size": 2}),
}


def normal(shape: tuple[int, ...]) -> Any:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


class Ours:
    """What differs between the libraries. torch_layers.Theirs is the other side."""

    functional = ng.nn
    linear, compile = staticmethod(ng.nn.linear), staticmethod(ng.compile)

    def __init__(self, device: str) -> None:
        self.device = device

    def tensor(self, array: Any, requires_grad: bool) -> ng.Tensor:
        """With its axes in the array's order in memory."""
        order = np.argsort(array.strides, kind="stable")[::-1]
        stored = ng.asarray(array.transpose(order), device=self.device).copy()
        t = ng.permute_dims(stored, np.argsort(order).tolist())
        t.requires_grad = requires_grad
        return t

    def mean(self, x: ng.Tensor) -> ng.Tensor:
        return ng.mean(x, axis=(2, 3))

    def adamw(self, parameters: list[ng.Tensor]) -> Any:
        return ng.optim.AdamW(parameters, learning_rate=1e-4)

    def wait(self) -> None:
        ng.synchronize(self.device)


def sides(settings: Settings) -> list[Any]:
    if not settings.has_peer("torch"):
        return [Ours(settings.device)]
    import torch_layers

    return [Ours(settings.device), torch_layers.Theirs(settings.gpu)]


def calls(layer: Layer, side: Any, channels_last: bool) -> list[Callable[[], object]]:
    """The layer alone, and with all its gradients."""

    def image(shape: tuple[int, ...]) -> Any:
        stored = shape[0], *shape[2:], shape[1]
        return np.moveaxis(normal(stored), -1, 1) if channels_last else normal(shape)

    arrays = [image(layer.image)]
    if layer.weight:
        arrays += [normal(layer.weight), normal(layer.weight[:1])]
    function = functools.partial(getattr(side.functional, layer.function), **layer.options)
    constants, leaves = ([side.tensor(a, wanted) for a in arrays] for wanted in (False, True))
    dy = side.tensor(image(tuple(function(*constants).shape)), False)

    def with_gradients() -> None:
        for leaf in leaves:
            leaf.grad = None
        function(*leaves).backward(dy)

    return [lambda: function(*constants), with_gradients]


def time_layer(name: str, settings: Settings) -> Iterator[Row]:
    for layout, channels_last in (("", False), (", channels last", True)):
        times = [
            [
                1e6 * seconds_per_call(call, settings, side.wait)
                for call in calls(LAYERS[name], side, channels_last)
            ]
            for side in sides(settings)
        ]
        for part, ours, *peers in zip(["", " + gradients"], *times, strict=True):
            yield from beside(
                f"{name}{part}{layout}", "us", ours, dict(zip(["PyTorch"], peers, strict=False))
            )


class Classifier(NamedTuple):
    """A layer is a convolution's (outputs, taps, options), a linear layer's outputs, or a pooling.

    ReLU follows each that has weights, but for the last.
    """

    images: tuple[int, ...]
    layers: list[Any]


SAME, HALVING = {"padding": 1}, {"padding": 1, "stride": 2}
CLASSIFIERS = {
    "example": Classifier(
        (64, 1, 28, 28),
        [(16, 3, SAME), "max", (32, 3, SAME), "max", (64, 3, SAME), "max", "mean", 4],
    ),
    "lenet": Classifier((64, 1, 32, 32), [(6, 5, {}), "avg", (16, 5, {}), "avg", 120, 84, 10]),
    "mnist": Classifier((64, 1, 28, 28), [(32, 3, {}), (64, 3, {}), "max", 128, 10]),
    "cifar": Classifier(
        (128, 3, 32, 32),
        [(32, 3, SAME), "max", (64, 3, SAME), "max", (128, 3, SAME), "max", 128, 10],
    ),
    "vgg": Classifier(
        (128, 3, 32, 32),
        [(32, 3, SAME), (32, 3, SAME), "max", (64, 3, SAME), (64, 3, SAME), "max", 256, 10],
    ),
    "strided": Classifier(
        (32, 3, 64, 64), [(16, 3, HALVING), (32, 3, HALVING), (64, 3, HALVING), "mean", 10]
    ),
    "separable": Classifier(
        (64, 3, 32, 32),
        [
            (32, 3, HALVING),
            (32, 3, SAME | {"groups": 32}),
            (64, 1, {}),
            (64, 3, HALVING | {"groups": 64}),
            (128, 1, {}),
            "mean",
            10,
        ],
    ),
}


def training_step(model: Classifier, side: Any) -> Callable[[], object]:
    """With AdamW. `side` has a library's `functional`, and its way of doing the rest."""
    nn, weights = side.functional, {}

    def parameters(index: int, shape: tuple[int, ...], outputs: int) -> list[Any]:
        if index not in weights:
            arrays = normal(shape) * math.sqrt(outputs / math.prod(shape)), normal((outputs,)) / 10
            weights[index] = [side.tensor(array, True) for array in arrays]
        return weights[index]

    def network(x: Any) -> Any:
        for i, layer in enumerate(model.layers):
            if isinstance(layer, str):
                x = side.mean(x) if layer == "mean" else getattr(nn, f"{layer}_pool2d")(x, 2)
                continue
            if isinstance(layer, int):
                x = x.reshape((x.shape[0], -1))
                x = side.linear(x, *parameters(i, (x.shape[1], layer), layer))
            else:
                outputs, taps, options = layer
                shape = outputs, x.shape[1] // options.get("groups", 1), taps, taps
                x = nn.conv2d(x, *parameters(i, shape, outputs), **options)
            x = nn.relu(x) if i < len(model.layers) - 1 else x
        return x

    def step(images: Any, labels: Any) -> Any:
        optimizer.zero_grad()
        loss = nn.cross_entropy(network(images), labels)
        loss.backward()
        optimizer.step()
        return loss

    images = side.tensor(normal(model.images), False)
    labels = side.tensor(np.arange(model.images[0]) % model.layers[-1], False)
    network(images)
    optimizer = side.adamw([t for pair in weights.values() for t in pair])
    return functools.partial(side.compile(step), images, labels)


def time_classifier(name: str, settings: Settings) -> Iterator[Row]:
    ours, *peers = (
        1e6 * seconds_per_call(training_step(CLASSIFIERS[name], side), settings, side.wait)
        for side in sides(settings)
    )
    yield from beside(
        f"classifier step, {name}", "us", ours, dict(zip(["PyTorch eager"], peers, strict=False))
    )


BENCHMARKS: dict[str, Benchmark] = {
    **{f"conv/{name}": functools.partial(time_layer, name) for name in LAYERS},
    **{f"classifier/{name}": functools.partial(time_classifier, name) for name in CLASSIFIERS},
}
