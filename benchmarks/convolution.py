"""Convolution and pooling in true fp32 beside PyTorch, alone and with their gradients."""

import functools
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


def calls(
    layer: Layer, library: Any, tensor: Callable[[Any, bool], Any], channels_last: bool
) -> list[Callable[[], object]]:
    """The layer alone, and with all its gradients. `tensor(array, requires_grad)` makes inputs."""

    def image(shape: tuple[int, ...]) -> Any:
        stored = shape[0], *shape[2:], shape[1]
        return np.moveaxis(normal(stored), -1, 1) if channels_last else normal(shape)

    arrays = [image(layer.image)]
    if layer.weight:
        arrays += [normal(layer.weight), normal(layer.weight[:1])]
    function = functools.partial(getattr(library, layer.function), **layer.options)
    constants, leaves = ([tensor(a, wanted) for a in arrays] for wanted in (False, True))
    dy = tensor(image(tuple(function(*constants).shape)), False)

    def with_gradients() -> None:
        for leaf in leaves:
            leaf.grad = None
        function(*leaves).backward(dy)

    return [lambda: function(*constants), with_gradients]


def time_layer(name: str, settings: Settings) -> Iterator[Row]:
    def tensor(array: Any, requires_grad: bool) -> ng.Tensor:
        order = np.argsort(array.strides, kind="stable")[::-1]
        stored = ng.asarray(array.transpose(order), device=settings.device).copy()
        t = ng.permute_dims(stored, np.argsort(order).tolist())
        t.requires_grad = requires_grad
        return t

    for layout, channels_last in (("", False), (", channels last", True)):
        ours = calls(LAYERS[name], ng.nn, tensor, channels_last)
        theirs = []
        if settings.has_peer("torch"):
            import torch_layers

            convert = functools.partial(torch_layers.tensor, settings.gpu)
            theirs = calls(LAYERS[name], torch_layers.functional, convert, channels_last)
        for i, part in enumerate(["", " + gradients"]):
            seconds = seconds_per_call(ours[i], settings, lambda: ng.synchronize(settings.device))
            peers = {}
            if theirs:
                peers["PyTorch"] = 1e6 * seconds_per_call(theirs[i], settings, torch_layers.wait)
            yield from beside(f"{name}{part}{layout}", "us", 1e6 * seconds, peers)


BENCHMARKS: dict[str, Benchmark] = {
    f"conv/{name}": functools.partial(time_layer, name) for name in LAYERS
}
