"""LoRA adapters: their arithmetic, their life cycle and their files."""

import formulas
import numpy as np
import pytest
from small_models import random_ids, randomize, require_half, small_model, weights_of

import nanogpt as ng

IDS = np.array([[3, 1, 4, 1, 5, 9, 2, 6, 5, 3]])


def adapted(device="cpu"):
    model = small_model(device)
    model.create_lora("poet", rank=3, alpha=6, variables=["*cAttn", "token_embedding"])
    model.attach_lora("poet")
    randomize(t for t in model.parameters().values() if t.requires_grad)
    return model


def logits(model):
    return model(IDS).numpy()


def test_an_adapter_adds_its_product(device):
    model = adapted(device)
    weights = weights_of(model)
    for name in ("token_embedding", "block_0_cAttn", "block_1_cAttn"):
        weights[name] += 2 * weights[f"{name}_poet_loraA"] @ weights[f"{name}_poet_loraB"]
    exact = formulas.gpt(model.config, weights, IDS)
    np.testing.assert_allclose(logits(model), exact, atol=1e-4)
    model.merge_lora("poet")
    assert (model.list_loras(), model.attached_lora) == ([], None)
    np.testing.assert_allclose(logits(model), exact, atol=1e-4)


@pytest.mark.parametrize("quantised", [False, True])
def test_training_changes_only_the_adapter(quantised, device):
    model = small_model(device)
    if quantised:
        require_half(device)
        model.quantize("int8")
    before, base = logits(model), weights_of(model)
    model.create_lora("a", variables="*")
    model.attach_lora("a")
    np.testing.assert_allclose(logits(model), before, atol=1e-5)
    trainer = ng.Trainer(model, learning_rate=0.01)
    losses = [float(trainer.step(*random_ids(model, 2, 2, 8))) for _ in range(5)]
    assert losses[-1] < losses[0] - 0.3
    model.detach_lora()
    assert all(np.array_equal(t, base[name]) for name, t in weights_of(model).items())
    np.testing.assert_array_equal(logits(model), before)


@pytest.mark.one_tier
def test_each_request_chooses_its_adapter(device):
    model = adapted(device)
    generator = ng.Generator(model)

    def decoded(**options):
        return generator.generate(IDS[0], 1, inspect="logits", **options).details[0].logits

    with_adapter = logits(model)[0, -1]
    np.testing.assert_allclose(decoded(), with_adapter, atol=1e-4)
    without = decoded(adapter=None)
    assert model.attached_lora == "poet"
    model.detach_lora()
    np.testing.assert_allclose(without, logits(model)[0, -1], atol=1e-4)
    np.testing.assert_allclose(decoded(adapter="poet"), with_adapter, atol=1e-4)
    assert np.abs(without - with_adapter).max() > 0.1


def test_life_cycle_and_files(tmp_path):
    model = adapted()
    expected = logits(model)
    model.create_lora("other")
    model.rename_lora("poet", "bard")
    model.save(tmp_path / "all.zip")
    model.delete_lora("other")
    model.save_lora("bard", tmp_path / "bard.zip")
    assert (model.list_loras(), model.attached_lora) == (["bard"], "bard")
    np.testing.assert_array_equal(logits(model), expected)

    whole = ng.load(tmp_path / "all.zip", "cpu")
    assert (whole.list_loras(), whole.attached_lora) == (["bard", "other"], "bard")
    np.testing.assert_array_equal(logits(whole), expected)
    base = small_model()
    base.attach_lora(base.load_lora(tmp_path / "bard.zip"))
    np.testing.assert_array_equal(logits(base), expected)
    with pytest.raises(ValueError, match="shape"):
        small_model(n_embd=32).load_lora(tmp_path / "bard.zip")


@pytest.mark.one_tier
def test_the_browser_librarys_adapters(shared, tmp_path, device):
    ng.load(shared / "fixtures/genai/v2_lora.zip", "cpu").save(tmp_path / "again.zip")
    with np.load(shared / "fixtures/genai/v2_lora.npz") as case:
        for path in shared / "fixtures/genai/v2_lora.zip", tmp_path / "again.zip":
            model = ng.load(path, device, "fp32")
            assert sorted(model.list_loras()) == ["chat", "poet"]
            for name in model.list_loras():
                model.attach_lora(name)
                np.testing.assert_allclose(model(case["ids"]), case[f"logits_{name}"], atol=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.create_lora("poet"), "already"),
        (lambda m: m.create_lora("x", variables=["*Attention"]), "matches no matrix"),
        (lambda m: m.create_lora("x", rank=0), "rank"),
        (lambda m: m.attach_lora("x"), r"'x'.*\['poet'\]"),
        (lambda m: m.rename_lora("poet", "poet"), "already"),
        (lambda m: ng.Generator(m).generate([1], adapter="x"), "'x'"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(adapted())
