"""The Vulkan kernels that stand for several ops of a recorded program, against the formulas."""

import os

import pytest
from small_models import exact_logits, random_ids, relative_error, require_half, small_model

import nanogpt as ng
from nanogpt.generation.session import Session

KERNELS = {"attention": "sublayer_attention", "mlp": "sublayer_mlp", "project": "attention_project"}


@pytest.fixture
def gpu(device):
    if device == "cpu":
        pytest.skip("for Vulkan devices")
    require_half(device)
    if os.environ.get("NANOGPT_VULKAN_LIMITS"):
        pytest.skip("these shapes need more than the guaranteed limits")
    with ng.no_grad():
        yield device


def kernels_of(call):
    with ng.profile() as profile:
        call()
    return {k.kernel for k in profile.kernels}


def decoded(model, ids):
    """A session that has taken these ids [stream, token] one by one, and its last logits."""
    session = Session(model, model._generation_tensors(None), len(ids), model.config.block_size)
    for position, tokens in enumerate(ids.T.tolist()):
        session.set_pending(tokens, [position] * len(ids))
        logits = session.logits()
    return session, logits


def unfused_logits(session):
    network = session.network()
    return network.logits(network.blocks(session.pending)).numpy()[:, 0]


@pytest.mark.parametrize(
    ("precision", "streams", "length", "shape", "fused"),
    [
        ("fp16", 2, 70, {"n_embd": 120, "n_head": 5, "mlp_factor": 5}, {"attention", "mlp"}),
        ("bf16", 1, 3, {"n_embd": 128, "n_layer": 1}, {"attention", "mlp"}),
        ("fp16", 1, 3, {"n_embd": 24}, {"mlp"}),
        ("fp16", 2, 3, {"family": "gpt2", "n_embd": 96, "n_layer": 1}, {"project"}),
        ("fp16", 1, 3, {"family": "llama", "n_layer": 1}, {"project"}),
    ],
)
def test_sublayers(gpu, precision, streams, length, shape, fused):
    model = small_model(gpu, precision=precision, block_size=60, **shape)
    ids = random_ids(model, streams, length)
    session, logits = decoded(model, ids)
    exact = exact_logits(model, ids, window=60)[:, -1]
    assert relative_error(logits, exact) < (0.02 if precision == "bf16" else 0.004)
    assert relative_error(logits, unfused_logits(session)) < 1e-4
    kernels = kernels_of(session.logits)
    assert {part for part, kernel in KERNELS.items() if kernel in kernels} == fused


def test_what_a_program_returns_from_inside_a_block_is_written(gpu):
    model = small_model(gpu, precision="fp16", n_embd=128)
    session, _ = decoded(model, random_ids(model, 1, 1))

    def insides():
        network = session.network()
        x, _, middle = network.block(0, network.embed(session.pending))
        last, qkv, _ = network.block(1, x)
        return middle, qkv, network.logits(last)

    for fused, alone in zip(session.run("insides", insides), insides(), strict=True):
        assert relative_error(fused.numpy(), alone.numpy()) < 1e-4


@pytest.mark.parametrize(
    ("family", "precision", "streams", "width"),
    [("gpt2", "fp16", 19, 72), ("genai-v2", "bf16", 9, 48)],
)
def test_thin_products(gpu, family, precision, streams, width):
    if precision not in next(d for d in ng.devices() if d.id == gpu).features:
        pytest.skip(f"the tier has no {precision} matrices")
    model = small_model(gpu, family, precision, n_embd=width, n_layer=1, vocab_size=52)
    ids = random_ids(model, streams, 1)
    session, logits = decoded(model, ids)
    error = relative_error(logits, exact_logits(model, ids)[:, -1])
    assert error < (0.02 if precision == "bf16" else 0.004)
    kernels = kernels_of(session.logits)
    assert not any(name.startswith(("norm", "matmul")) for name in kernels), kernels
