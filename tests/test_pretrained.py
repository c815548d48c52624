"""Folders from and for `transformers`."""

import json

import numpy as np
import pytest
import safetensors.numpy
from hub_tokenizers import CHATML, byte_level_tokenizer
from model_files import (
    CHAT,
    TEXT,
    assert_same_model,
    assert_same_tensors,
    random_adapter,
    random_model,
    transformers_logits,
)

from nanogpt.errors import FormatError
from nanogpt.files import export_model, read_model
from nanogpt.tokenizers import BPETokenizer, CharTokenizer

LLAMA = {"arch": "llama", "n_head": 4, "n_kv_head": 2, "n_embd": 24, "mlp_factor": 40 / 24}


def change_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("fields", [{"arch": "gpt2"}, LLAMA, LLAMA | {"tie_embeddings": False}])
def test_an_export_reads_back(tmp_path, fields):
    model = random_model(**fields, tokenizer=byte_level_tokenizer(), vocab_size=280)
    for _ in range(2):
        export_model(tmp_path / "new/folder", model)
    again = read_model(tmp_path / "new/folder")
    assert_same_model(again, model)
    assert again.tokenizer.encode_prompt(CHAT) == model.tokenizer.encode_prompt(CHAT)
    assert again.meta == {"mode": "conversational"}


def test_llamas_matrices_stay_transposed_in_memory(tmp_path):
    export_model(tmp_path, random_model(**LLAMA))
    tensors = read_model(tmp_path).tensors
    assert all(tensor.T.flags.c_contiguous for name, tensor in tensors.items() if "block" in name)


def test_the_attached_adapter_is_merged(tmp_path):
    model = random_model("gpt2")
    model.adapters = {"a": random_adapter(model, ["block_1_cAttn"]), "b": random_adapter(model)}
    model.attached = "a"
    export_model(tmp_path, model)
    a, b = model.adapters["a"].tensors["block_1_cAttn"]
    expected = model.tensors | {"block_1_cAttn": model.tensors["block_1_cAttn"] + 1.5 * (a @ b)}
    assert_same_tensors(read_model(tmp_path).tensors, expected)


@pytest.mark.parametrize(
    ("name", "adapter"),
    [("v1_rope_char", None), ("v2_bpe", None), ("v2_f16", None), ("v2_lora", "chat")],
)
def test_exported_genai_models_give_the_browser_librarys_logits(shared, tmp_path, name, adapter):
    model = read_model(shared / f"fixtures/genai/{name}.zip")
    model.attached, model.tokenizer = adapter, None
    export_model(tmp_path, model)
    with np.load(shared / f"fixtures/genai/{name}.npz") as data:
        expected = data[f"logits_{adapter}" if adapter else "logits"]
        logits = transformers_logits(tmp_path, data["ids"])
    np.testing.assert_allclose(logits, expected, atol=1e-4, rtol=0)


@pytest.mark.filterwarnings("ignore::nanogpt.errors.UnknownCharacterWarning")
@pytest.mark.parametrize("arch", ["genai-v2", "genai-v1", "gpt2", "llama"])
@pytest.mark.parametrize("kind", [CharTokenizer, BPETokenizer])
def test_our_tokenisers_give_the_same_ids_in_transformers(tmp_path, arch, kind):
    transformers = pytest.importorskip("transformers")
    text = TEXT.replace("<eos>", "").replace("😀", "😀" if kind is BPETokenizer else "")
    ours = kind.train(text, 60)
    export_model(tmp_path, random_model(arch, ours))
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert theirs.encode(f"{text}ΩΩ  the   ") == ours.encode_prompt(f"{text}ΩΩ  the   ")
    assert theirs.decode(ours.encode(text)) == text
    chat = theirs.apply_chat_template(CHAT[:4], add_generation_prompt=True, return_dict=False)
    assert chat == ours.encode_prompt(CHAT[:4])


@pytest.mark.parametrize(
    "tokenizer",
    [CharTokenizer.train("😀"), BPETokenizer(["a", "b", "ab", "abb"], [("ab", "b"), ("a", "b")])],
)
def test_a_tokeniser_that_would_differ_there_is_not_translated(tmp_path, tokenizer):
    with pytest.warns(UserWarning, match="tokenizer.json is not written"):
        export_model(tmp_path, random_model("llama", tokenizer))
    assert not (tmp_path / "tokenizer.json").exists()
    assert read_model(tmp_path).tokenizer.vocab[: tokenizer.vocab_size] == tokenizer.vocab


def test_refused_exports(tmp_path):
    with pytest.raises(ValueError, match="genai-v1 with rope=False"):
        export_model(tmp_path, random_model("genai-v1", rope=False))
    (tmp_path / "chat_template.jinja").touch()
    with pytest.raises(FileExistsError, match=r"chat_template\.jinja"):
        export_model(tmp_path, random_model("gpt2"))
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(
    ("arch", "key", "value"),
    [
        ("gpt2", "activation_function", "gelu"),
        ("gpt2", "scale_attn_by_inverse_layer_idx", True),
        ("gpt2", "scale_attn_weights", False),
        ("gpt2", "tie_word_embeddings", False),
        ("llama", "attention_bias", True),
        ("llama", "head_dim", 4),
        ("llama", "hidden_act", "gelu"),
        ("llama", "quantization_config", {"bits": 4}),
        ("llama", "rope_scaling", {"type": "linear", "factor": 2}),
        ("llama", "rope_parameters", {"rope_type": "llama3"}),
        ("llama", "model_type", "qwen2"),
    ],
)
def test_options_that_we_lack_are_refused_by_name(tmp_path, arch, key, value):
    export_model(tmp_path, random_model(arch))
    change_config(tmp_path, **{key: value})
    with pytest.raises(FormatError, match=f"{key}.* is not implemented"):
        read_model(tmp_path)


def test_shards_buffers_and_a_copy_of_the_tied_head(tmp_path):
    model = random_model("gpt2")
    export_model(tmp_path, model)
    tensors = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    (tmp_path / "model.safetensors").rename(tmp_path / "1.safetensors")
    with pytest.raises(FormatError, match="pickle"):
        read_model(tmp_path)

    def read(head, second="2.safetensors"):
        more = {"lm_head.weight": head, "h.0.attn.bias": np.ones(4, bool)}
        safetensors.numpy.save_file(more, tmp_path / "2.safetensors")
        index = {"weight_map": {"a": "1.safetensors", "b": second}}
        (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
        return read_model(tmp_path)

    embedding = tensors["transformer.wte.weight"]
    assert_same_model(read(embedding), model)
    with pytest.raises(FormatError, match=r"lm_head\.weight differs"):
        read(embedding + 1)
    with pytest.raises(FormatError, match="not a safetensors file beside it"):
        read(embedding, "../2.safetensors")


def test_a_template_saved_on_windows(tmp_path):
    model = random_model("llama", byte_level_tokenizer(), vocab_size=280)
    export_model(tmp_path, model)
    (tmp_path / "chat_template.jinja").write_text(f"a{CHATML}", "utf-8-sig", newline="\r\n")
    tokenizer = read_model(tmp_path).tokenizer
    assert tokenizer.encode_prompt(CHAT)[1:] == model.tokenizer.encode_prompt(CHAT)


def test_a_tokeniser_in_another_format_is_reported(tmp_path):
    export_model(tmp_path, random_model("llama", None))
    (tmp_path / "tokenizer_config.json").write_text("{}")
    with pytest.warns(UserWarning, match="without its tokeniser"):
        assert read_model(tmp_path).tokenizer is None
