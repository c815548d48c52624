"""Fifty steps beside the same model in PyTorch."""

import sys
from pathlib import Path

import numpy as np
import pytest
from small_models import TEXT, small_model

import nanogpt as ng

torch = pytest.importorskip("torch")
sys.path.append(str(Path(__file__).parent.parent / "benchmarks"))
torch_gpt = pytest.importorskip("torch_gpt")

LAYERS = {"qkv": "cAttn", "project": "cProj", "hidden": "mlpHidden", "out": "mlpOut"}


def torch_losses(model, batches):
    ours = {
        name: torch.tensor(t.numpy(), requires_grad=t.requires_grad)
        for name, t in model.parameters().items()
    }
    names = {
        f"blocks.{i}.{theirs}.weight": f"block_{i}_{name}"
        for i in range(2)
        for theirs, name in LAYERS.items()
    }
    trained = [t for t in ours.values() if t.requires_grad]
    network = torch_gpt.Model(model.config)
    optimizer = torch.optim.AdamW(trained, 3e-3, (0.9, 0.99), weight_decay=0.1)

    def weight(name):
        adapted = f"{name}_a_loraA" in ours
        return ours[name] + (
            2 * ours[f"{name}_a_loraA"] @ ours[f"{name}_a_loraB"] if adapted else 0
        )

    for ids, targets in map(torch.tensor, batches):
        weights = {theirs: weight(name).T for theirs, name in names.items()}
        weights["tokens.weight"] = weight("token_embedding")
        logits = torch.func.functional_call(network, weights, (ids, torch.arange(ids.shape[1])))
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten())
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        yield loss.item()


@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.one_tier
def test_loss_curves_match(lora, device):
    model = small_model(device, text=True, n_embd=32)
    if lora:
        model.create_lora("a", rank=4, alpha=8, variables="*")
        model.attach_lora("a")
    tokens = np.array(model.tokenizer.encode(TEXT * 3))
    at = np.random.default_rng(0).integers(100, size=(50, 1, 2, 1)) + np.arange(12)
    batches = tokens[at + np.array([0, 1])[:, None, None]]
    expected = list(torch_losses(model, batches))
    trainer = ng.Trainer(model, learning_rate=3e-3)
    losses = [trainer.step(*batch) for batch in batches]
    np.testing.assert_allclose(list(map(float, losses)), expected, atol=1e-3)
    assert expected[-1] < expected[0] - 1
