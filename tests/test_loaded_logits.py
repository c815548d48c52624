"""Loaded models give the logits of the libraries that wrote them."""

import functools

import numpy as np
import pytest
from model_files import FIXTURES, needs_hub, transformers_logits

import nanogpt as ng
from nanogpt.files import export_model, read_model

_LLAMA = {
    "hidden_size": 48,
    "intermediate_size": 70,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 32,
}
# The model type, its settings, and the dtype that it is saved in.
TINY = {
    "gpt2": ("gpt2", {"n_embd": 30, "n_layer": 2, "n_head": 2, "n_inner": 50}, "float32"),
    "llama": ("llama", _LLAMA | {"tie_word_embeddings": True}, "float16"),
    "llama-gqa": ("llama", _LLAMA | {"num_key_value_heads": 2, "rope_theta": 500.0}, "bfloat16"),
}
IDS = np.random.default_rng(0).integers(0, 97, (2, 19))


def logits(source, ids, device):
    return np.asarray(ng.load(source, device=device, precision="fp32")(ids))


@pytest.mark.parametrize("name", FIXTURES)
@pytest.mark.one_tier
def test_the_browser_librarys_models(shared, tmp_path, device, name):
    source = shared / f"fixtures/genai/{name}.zip"
    ng.load(source, device=device, precision="fp32").save(tmp_path / "again.zip")
    with np.load(source.with_suffix(".npz")) as data:
        for path in source, tmp_path / "again.zip":
            ours = logits(path, data["ids"], device)
            np.testing.assert_allclose(ours, data["logits"], atol=1e-4, rtol=0)


@pytest.fixture(scope="module", params=TINY)
def tiny(request, tmp_path_factory):
    """A folder of shards that transformers saved, and its logits for IDS."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    model_type, settings, dtype = TINY[request.param]
    config = transformers.AutoConfig.for_model(
        model_type, vocab_size=97, bos_token_id=0, eos_token_id=0, **settings
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    torch.manual_seed(0)
    for parameter in model.parameters():  # gains and biases too
        torch.nn.init.normal_(parameter, std=0.3 if parameter.ndim == 2 else 1)
    folder = tmp_path_factory.mktemp(request.param)
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size="40KB")
    assert (folder / "model.safetensors.index.json").exists()
    return folder, transformers_logits(folder, IDS)


@pytest.mark.one_tier
def test_tiny_models_of_transformers(tiny, tmp_path, device):
    folder, expected = tiny
    ng.load(folder, device=device, precision="fp32").save(tmp_path / "again.zip")
    for source in folder, tmp_path / "again.zip":
        np.testing.assert_allclose(logits(source, IDS, device), expected, atol=1e-3, rtol=0)


def test_an_export_is_the_same_model_to_transformers(tiny, tmp_path):
    folder, expected = tiny
    export_model(tmp_path, read_model(folder))
    np.testing.assert_array_equal(transformers_logits(tmp_path, IDS), expected)


REAL = pytest.mark.parametrize(
    "name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
)


@functools.cache
def real_case(name):
    tokenizer = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(name)
    ids = np.array([tokenizer.encode("The capital of France is Paris, and that of Italy is")])
    return ids, transformers_logits(name, ids)


@needs_hub
@REAL
def test_real_models(name, device):
    ids, expected = real_case(name)
    np.testing.assert_allclose(logits(name, ids, device), expected, atol=1e-3, rtol=0)


@needs_hub
@REAL
def test_real_models_after_an_export(name, tmp_path):
    ids, expected = real_case(name)
    model = read_model(name)
    export_model(tmp_path, model)
    np.testing.assert_allclose(transformers_logits(tmp_path, ids), expected, atol=1e-3, rtol=0)
    theirs = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(tmp_path)
    assert theirs.encode("Café 😀 12") == model.tokenizer.encode_prompt("Café 😀 12")
    assert bool(theirs.chat_template) == model.tokenizer.can_chat
