"""Small jobs whose answers NumPy knows. Each returns its relative error."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import nn
from ..autograd import no_grad
from ..config import GPTConfig
from ..denoising import UNet
from ..device import PRECISIONS, Abilities
from ..generation import Generator
from ..model import GPT
from ..tensor import Tensor, asarray
from ..training import Trainer
from . import gpt_formulas, unet_formulas

Array = Any

ALLOWED = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 6e-2, "int8": 6e-2}
CONFIG = GPTConfig(vocab_size=211, block_size=48, n_layer=2, n_head=2, n_embd=128)
STEP = 1e-20


def _error(ours: Array, exact: Array) -> float:
    return float(np.linalg.norm(ours - exact) / np.linalg.norm(exact))


def _worst(*errors: float) -> float:
    return float(np.max(errors))  # which, unlike max(), keeps a NaN


def _random(device: str, precision: str, *shape: int) -> tuple[Tensor, Array]:
    """A tensor, and its values as they were rounded."""
    values = np.random.default_rng(shape).standard_normal(shape, np.float32)
    dtype: Any = PRECISIONS[precision]
    rounded = asarray(values, dtype=dtype, device="cpu").astype("float32").numpy().astype(float)
    return asarray(values, dtype=dtype, device=device, requires_grad=True), rounded


def products(device: str, precision: str) -> float:
    """The two gradients read their operands transposed."""
    a, a_values = _random(device, precision, 133, 200)
    b, b_values = _random(device, precision, 200, 72)
    _, slope = _random(device, precision, 133, 72)
    product = a @ b
    product.backward(slope)
    return _worst(
        _error(product.numpy(), a_values @ b_values),
        _error(np.asarray(a.grad), slope @ b_values.T),
        _error(np.asarray(b.grad), a_values.T @ slope),
    )


def attention(device: str, precision: str) -> float:
    qkv, values = _random(device, precision, 2, 150, 3 * CONFIG.n_embd)
    ours = nn.attention(qkv, CONFIG.n_head, rope_base=1e4, qk_norm=True)
    exact = gpt_formulas.attention(values, CONFIG.n_head, CONFIG.n_head, 1e4, True)
    return _error(ours.numpy(), exact)


def _model(device: str, precision: str) -> tuple[GPT, dict[str, Array]]:
    """Its weights are large enough for every part to matter."""
    model, rng = GPT(CONFIG, None, device, precision), np.random.default_rng(0)
    weights = {}
    with no_grad():
        for name, parameter in model.parameters().items():
            values = rng.normal(parameter.ndim == 1, 0.07, parameter.shape).astype(np.float32)
            parameter[:], weights[name] = asarray(values, device=device), values.astype(float)
    return model, weights


def training(device: str, precision: str) -> float:
    """With these settings AdamW's first step is -g / (|g| + 1), which gives the gradient away."""
    (model, weights), rng = _model(device, precision), np.random.default_rng(1)
    ids, targets = rng.integers(CONFIG.vocab_size, size=(2, 2, 37))
    trainer = Trainer(model, learning_rate=1, epsilon=1, weight_decay=0, clip_norm=None)
    loss, errors = float(trainer.step(ids, targets)), []
    for name, parameter in model.parameters().items():
        change = weights[name] - parameter.numpy()
        gradient, direction = change / (1 - np.abs(change)), rng.choice([-1, 1], change.shape)
        moved = weights | {name: weights[name] + 1j * STEP * direction}
        exact = gpt_formulas.cross_entropy(gpt_formulas.gpt(CONFIG, moved, ids), targets)
        missed = (gradient * direction).sum() - exact.imag / STEP
        errors.append(abs(missed) / np.linalg.norm(gradient))
    # One direction gives only a rough measure of each error, so they are pooled.
    return _worst(_error(loss, exact.real), np.sqrt(np.mean(np.square(errors))))


def decoding(device: str, precision: str) -> float:
    """The logits, and how far from the likeliest the tokens are when no logits are asked for."""
    model, weights = _model(device, "auto" if precision == "int8" else precision)
    if precision == "int8":
        model.quantize("int8")
    generator, prompt = Generator(model), list(range(3, 200, 9))

    def exact_logits(tokens: list[int]) -> Array:
        logits = gpt_formulas.gpt(CONFIG, weights, np.array([prompt + tokens]))
        return logits[0, len(prompt) - 1 : -1]

    inspected = generator.generate(prompt, 12, seed=0, inspect="logits")
    ours = np.array([token.logits for token in inspected.details])
    greedy = generator.generate(prompt, 12, temperature=0).tokens
    logits = exact_logits(greedy)
    return _worst(
        _error(ours, exact_logits(inspected.tokens)),
        _error(logits[np.arange(12), greedy], logits.max(1)),
    )


def denoising(device: str, precision: str) -> float:
    tensors = unet_formulas.random_network(images=2, width=32)
    color, albedo = np.random.default_rng(0).random((2, 37, 70, 3), np.float32)
    unet = UNet(unet_formulas.tza_bytes(tensors), device, precision)
    ours = unet.denoise(color, albedo, hdr=False, srgb=True)
    return _error(ours, unet_formulas.network_formula(tensors, color, albedo).clip(0, 1))


CHECKS: dict[str, Callable[[str, str], float]] = {
    check.__name__: check for check in (products, attention, training, decoding, denoising)
}


def offered(device: Abilities) -> list[tuple[str, str]]:
    """Each check, in each precision that has kernels of its own on this device."""
    halves = ["fp16", "bf16"] * device.half_activations
    precisions = dict.fromkeys(CHECKS, halves) | {
        "decoding": ["fp16", "bf16", "int8"] * device.half_storage,
        "denoising": halves[:1],
    }
    return [(name, p) for name, others in precisions.items() for p in ["fp32", *others]]
