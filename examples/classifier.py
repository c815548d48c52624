"""Trains a small convolutional network to tell four shapes apart, in images that it draws itself.

python examples/classifier.py [--steps 500] [--device cpu]
"""

import argparse
import math
import time

import numpy as np

import nanogpt as ng

SIDE, BATCH = 28, 64
SHAPES = {  # whether a point lies within each, at unit size
    "disc": lambda x, y: np.hypot(x, y) < 0.9,
    "square": lambda x, y: np.maximum(abs(x), abs(y)) < 0.8,
    "triangle": lambda x, y: (y > -0.6) & (y + math.sqrt(3) * abs(x) < 1.2),
    "cross": lambda x, y: (np.minimum(abs(x), abs(y)) < 0.3) & (np.maximum(abs(x), abs(y)) < 1),
}


def draw(count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Noisy images [count, 1, SIDE, SIDE] of shapes at any place, size and angle, with labels."""
    labels = random.integers(len(SHAPES), size=count)
    y, x = np.mgrid[:SIDE, :SIDE] - (SIDE - 1) / 2
    ranges = [(-3, 3), (-3, 3), (6, 10), (0, math.tau)]
    left, top, size, angle = (random.uniform(*limits, (count, 1, 1)) for limits in ranges)
    points = ((x - left) + 1j * (y - top)) * np.exp(1j * angle) / size
    images = random.normal(0, 0.2, points.shape)
    for label, contains in enumerate(SHAPES.values()):
        chosen = labels == label
        images[chosen] += contains(points[chosen].real, points[chosen].imag)
    return images[:, None].astype(np.float32), labels.astype(np.int32)


class Classifier:
    """Three convolutions, each followed by pooling, and a linear layer."""

    def __init__(self, random: np.random.Generator, device: str | None) -> None:
        def layer(shape: tuple[int, ...], inputs: int, outputs: int) -> list[ng.Tensor]:
            weight = random.normal(0, math.sqrt(2 / inputs), shape)
            return [
                ng.asarray(array, dtype="float32", device=device, requires_grad=True)
                for array in (weight, np.zeros(outputs))
            ]

        widths = [(1, 16), (16, 32), (32, 64)]
        self.convolutions = [layer((out, into, 3, 3), 9 * into, out) for into, out in widths]
        self.head = layer((64, len(SHAPES)), 64, len(SHAPES))
        self.parameters = [t for pair in [*self.convolutions, self.head] for t in pair]

    def __call__(self, x: ng.Tensor) -> ng.Tensor:
        for weight, bias in self.convolutions:
            x = ng.nn.max_pool2d(ng.nn.relu(ng.nn.conv2d(x, weight, bias, padding=1)), 2)
        return ng.nn.linear(ng.mean(x, axis=(2, 3)), *self.head)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--device", help="by default the best one")
    args = parser.parse_args()

    random = np.random.default_rng(0)
    model = Classifier(random, args.device)
    optimizer = ng.optim.AdamW(model.parameters, learning_rate=5e-3)

    @ng.compile
    def step(images: ng.Tensor, labels: ng.Tensor) -> ng.Tensor:
        optimizer.zero_grad()
        loss = ng.nn.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss

    start = time.perf_counter()
    for done in range(1, args.steps + 1):
        loss = step(*(ng.asarray(array, device=args.device) for array in draw(BATCH, random)))
        if done % 50 == 0:
            print(f"step {done}: loss {float(loss):.4f}, {time.perf_counter() - start:.1f} s")

    images, labels = draw(500, random)
    with ng.no_grad():
        guesses = model(ng.asarray(images, device=args.device)).numpy().argmax(axis=1)
    print(f"accuracy on new images: {np.mean(guesses == labels):.1%}")


if __name__ == "__main__":
    main()
