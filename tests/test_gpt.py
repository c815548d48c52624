"""The model: every architecture against its formula and the browser library's fixtures."""

import formulas
import numpy as np
import pytest
from small_models import (
    ARCHS,
    TEXT,
    exact_logits,
    random_ids,
    relative_error,
    require_half,
    small_model,
    weights_of,
)

import nanogpt as ng
from nanogpt.model import scoring

FIXTURES = ["v1_rope_char", "v2_bpe"]


@pytest.mark.parametrize("family", ARCHS)
def test_logits_and_gradients_match_the_formula(family, device):
    model = small_model(device, family)
    ids, targets = random_ids(model, 2, 3, 17)
    targets[0, :5] = -1
    np.testing.assert_allclose(model(ids).numpy(), exact_logits(model, ids), atol=1e-4)
    loss = model.loss(ids, targets, label_smoothing=0.1)
    loss.backward()
    weights, rng = weights_of(model), np.random.default_rng(0)
    for name, parameter in model.parameters().items():
        direction, gradient = rng.choice([-1, 1], parameter.shape), parameter.grad.numpy()
        logits = formulas.gpt(
            model.config, weights | {name: weights[name] + 1e-20j * direction}, ids
        )
        exact = formulas.cross_entropy(logits, targets, 0.1)
        assert float(loss) == pytest.approx(exact.real, rel=1e-5)
        allowed = 1e-4 * float(np.linalg.norm(gradient))
        assert (gradient * direction).sum() == pytest.approx(exact.imag / 1e-20, abs=allowed), name


@pytest.mark.parametrize("shape", [(1, 1), (7, 1), (1, 20)])
def test_any_batch_and_length(shape, device):
    model = small_model(device, n_embd=18, n_head=3, vocab_size=7)
    ids = random_ids(model, *shape)
    with ng.no_grad():
        logits = model(ng.asarray(ids, device=device))
    np.testing.assert_allclose(logits.numpy(), exact_logits(model, ids), atol=1e-4)


def test_a_table_larger_than_every_device_can_bind():
    """Vulkan guarantees 128 MiB, and software drivers offer no more."""
    if len(ng.devices()) == 1:
        pytest.skip("no Vulkan driver")
    config = ng.GPTConfig(arch="gpt2", vocab_size=2**17 + 3, n_layer=1, block_size=4, mlp_factor=1)
    ids, results = [[0, 2**16 - 1, 2**16, 2**17 + 2]], []
    for device in ("cpu", "vulkan"):
        model = ng.GPT(config, device=device, precision="fp32")
        loss = ng.Trainer(model, epsilon=1e-3).step(ids, ids)
        token = ng.Generator(model).generate(ids[0], 1, inspect="logits").details[0]
        results.append((loss, token.logits, model.parameters()["token_embedding"][:: 2**12]))
    for on_cpu, on_vulkan in zip(*results, strict=True):
        np.testing.assert_allclose(on_vulkan, on_cpu, atol=1e-5, rtol=1e-5)


def run_fixture(shared, name, device, precision):
    case = np.load(shared / "fixtures/genai" / f"{name}.npz")
    model = ng.load(shared / "fixtures/genai" / f"{name}.zip", device, precision)
    loss = model.loss(case["ids"], case["targets"])
    loss.backward()
    ours = {f"grad/{key}": t.grad.numpy() for key, t in model.parameters().items()}
    ours |= {"logits": model(case["ids"]).numpy(), "loss": loss.numpy()}
    with case:
        assert ours.keys() == set(case) - {"ids", "targets"}
        return [(key, value, case[key]) for key, value in ours.items()]


@pytest.mark.parametrize("name", FIXTURES)
def test_fixtures_in_fp32(name, shared, device):
    for key, ours, exact in run_fixture(shared, name, device, "fp32"):
        scale = np.abs(exact).max() if key.startswith("grad") else 1
        np.testing.assert_allclose(ours, exact, rtol=0, atol=1e-4 * scale, err_msg=key)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("name", FIXTURES)
def test_fixtures_in_mixed_precision(name, precision, shared, device):
    require_half(device)
    for key, ours, exact in run_fixture(shared, name, device, precision):
        assert relative_error(ours, exact) < 0.02, key


@pytest.mark.parametrize("family", ARCHS)
@pytest.mark.one_tier
def test_save_and_load(family, tmp_path, device):
    model = small_model(device, family, text=True)
    model.metadata = {"author": "é"}
    model.save(tmp_path / "a.zip", name="first", files={"notes.json": [1]})
    ng.load(tmp_path / "a.zip", "cpu").save(tmp_path / "b.zip")
    loaded = ng.load(tmp_path / "b.zip", device, "fp32")
    ids = random_ids(model, 1, 9)
    np.testing.assert_array_equal(loaded(ids).numpy(), model(ids).numpy())
    assert loaded.config == model.config
    assert loaded.metadata == {"author": "é"}
    assert loaded.tokenizer.encode(TEXT) == model.tokenizer.encode(TEXT)
    file = ng.files.read_model(tmp_path / "b.zip")
    assert (file.meta["name"], file.extras) == ("first", {"notes.json": b"[1]"})


@pytest.mark.one_tier
def test_first_weights_depend_only_on_the_seed(device):
    config = ng.GPTConfig(arch="genai-v1", vocab_size=99, n_layer=2, n_embd=64)
    ours, same, other = (
        weights_of(ng.GPT(config, device=d, seed=s))
        for d, s in [(device, 1), ("cpu", 1), (device, 2)]
    )
    assert all(np.array_equal(ours[name], same[name]) for name in ours)
    assert not np.array_equal(ours["block_0_cAttn"], other["block_0_cAttn"])
    assert ours["block_0_cAttn"].std() == pytest.approx(0.02, rel=0.05)
    assert ours["block_1_mlpOut"].std() == pytest.approx(0.01, rel=0.05)
    assert (ours["final_rms_norm"] == 1).all()


@pytest.mark.parametrize("pass_cost", [0, 100])  # the last window by itself, or padded
def test_perplexity(pass_cost, device, monkeypatch):
    monkeypatch.setattr(scoring, "PASS_COST", {True: pass_cost, False: pass_cost})
    model = small_model(device)
    ids = random_ids(model, 34)
    losses = [
        formulas.cross_entropy(exact_logits(model, part[:-1]), part[None, 1:])
        for part in (ids[:21], ids[20:])
    ]
    assert model.perplexity(ids) == pytest.approx(
        np.exp(np.average(losses, weights=[20, 13])), 1e-4
    )


def test_sentence_embeddings(device):
    model = small_model(device, "genai-v1", text=True)
    sentences = ["dog", TEXT, "the lazy fox"]
    weights = weights_of(model)
    for sentence, ours in zip(sentences, model.embed(sentences), strict=True):
        taps = []
        exact_logits(model, model.tokenizer.encode(sentence)[-20:], taps=taps)
        exact = formulas.norm(taps[-1][1], weights["final_rms_norm"])[0].mean(0)
        np.testing.assert_allclose(ours, exact, atol=1e-4)


@pytest.mark.parametrize(("kind", "error"), [("fp16", 0.003), ("int8", 0.04)])
@pytest.mark.parametrize(("family", "width"), [("gpt2", 80), ("llama", 48), ("genai-v2", 24)])
def test_quantised_weights(kind, error, family, width, tmp_path, device):
    require_half(device)
    model = small_model(device, family, n_embd=width)
    ids = random_ids(model, 12)
    exact = exact_logits(model, ids)[0]
    model.quantize(kind)
    assert model.parameters()["block_0_mlpOut"].dtype == kind.replace("fp", "float")
    logits = model(ids[None]).numpy()[0]
    assert 0 < relative_error(logits, exact) < error
    decoded = ng.Generator(model).generate(ids, 1, inspect="logits").details[0].logits
    np.testing.assert_allclose(decoded, logits[-1], atol=1e-4)
    model.save(tmp_path / "m.zip")
    np.testing.assert_allclose(
        exact_logits(ng.load(tmp_path / "m.zip", "cpu"), ids)[0], logits, atol=1e-4
    )
    with pytest.raises(ng.Error, match="quantised"):
        ng.Trainer(model).step(ids[None], ids[None])


@pytest.mark.parametrize("family", ["genai-v2", "gpt2", "llama"])
def test_the_memory_estimate_is_near_the_plan(family):
    model = small_model("cpu", family, n_embd=128, n_layer=4, block_size=128)
    trainer = ng.Trainer(model)
    trainer.step(*random_ids(model, 2, 16, 128))
    planned = trainer._memory()
    assert ng.estimate_memory(model.config, 16).training == pytest.approx(planned, rel=0.15)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: m([[53]]), ValueError, "token id 53 is not from 0 to 52"),
        (lambda m: m([[-1]]), ValueError, "token id -1"),
        (lambda m: m(ng.asarray([[99]], device="cpu")), ValueError, "token id 99"),
        (lambda m: m([[0.5]]), TypeError, "float64"),
        (lambda m: m([1, 2]), ValueError, r"\(2,\)"),
        (lambda m: m([[0] * 21]), ValueError, r"1 to 20\], not \(1, 21\)"),
        (lambda m: m.loss([[0, 1]], [[0]]), ValueError, r"\(1, 2\), not \(1, 1\)"),
        (lambda m: m.loss([[0]], [[-2]]), ValueError, "target -2"),
        (lambda m: m.embed(["a"]), ValueError, "no tokenizer"),
        (lambda m: m.quantize("int4"), ValueError, "int4"),
        (lambda m: ng.GPT(m.config, device="gpu"), ValueError, "'gpu'"),
        (lambda m: ng.GPT(m.config, precision="fp8"), ValueError, "fp8"),
        (lambda m: ng.GPTConfig(n_embd=50, n_head=4), ValueError, r"\(4\) must divide.*\(50\)"),
        (lambda m: ng.GPTConfig(n_embd=12, n_head=4), ValueError, "= 3, must be even"),
        (lambda m: ng.GPTConfig(arch="bert"), ValueError, "bert"),
        (lambda m: ng.GPTConfig(n_layer=2.5), TypeError, "2.5"),
        (lambda m: ng.GPTConfig(n_kv_head=2), ValueError, "needs arch llama"),
    ],
)
def test_errors_name_the_values(call, error, message):
    with pytest.raises(error, match=message):
        call(small_model())


def test_int8_is_exact_for_a_feature_with_a_large_gain():
    model = small_model(family="gpt2")
    with ng.no_grad():
        model.parameters()["final_rms_norm"][5] = 20
        model.parameters()["token_embedding"][:, 5] += 0.6
    exact = weights_of(model)["token_embedding"]
    model.quantize("int8")
    error = abs(model._widened("token_embedding").numpy() - exact)
    assert error[:, 5].max() < 1e-6 < error.max() < abs(exact).max() / 220
