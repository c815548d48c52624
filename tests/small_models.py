"""Small models whose weights are large enough for every part to matter."""

import formulas
import numpy as np
import pytest

import nanogpt as ng
from nanogpt.device import open_device

TEXT = "the quick brown fox jumps over the lazy dog. été, 你好 😀\n"
ARCHS = {
    "genai-v2": {},
    "genai-v1": {"arch": "genai-v1"},
    "genai-v1-table": {"arch": "genai-v1", "rope": False},
    "gpt2": {"arch": "gpt2"},
    "llama": {"arch": "llama", "n_kv_head": 1, "tie_embeddings": False, "mlp_factor": 2},
}
SHAPE = {"vocab_size": 53, "block_size": 20, "n_layer": 2, "n_head": 2, "n_embd": 48}


def small_model(device="cpu", family="genai-v2", precision="fp32", text=False, **shape):
    if precision in ("fp16", "bf16"):
        require_half(device)
    config = ng.GPTConfig(**SHAPE | ARCHS[family] | shape)
    model = ng.GPT(config, ng.CharTokenizer.train(TEXT) if text else None, device, precision)
    randomize(model.parameters().values())
    return model


def randomize(tensors, scale=0.15):
    rng = np.random.default_rng(1)
    with ng.no_grad():
        for t in tensors:
            t += (scale * rng.standard_normal(t.shape)).astype(np.float32)


def require_half(device):
    if not open_device(device).half_storage:
        pytest.skip("the tier has only float32")


def weights_of(model):
    return {name: t.numpy().astype(np.float64) for name, t in model.parameters().items()}


def exact_logits(model, ids, **options):
    return formulas.gpt(model.config, weights_of(model), np.atleast_2d(ids), **options)


def random_ids(model, *shape, seed=0):
    return np.random.default_rng(seed).integers(model.config.vocab_size, size=shape)


def relative_error(ours, exact):
    return np.linalg.norm(np.asarray(ours, np.float64) - exact) / np.linalg.norm(exact)
