"""Small models and tokenisers for the tests of files, and ways to take their zips apart."""

import io
import json
import os
import zipfile

import numpy as np
import pytest

from nanogpt.config import GPTConfig
from nanogpt.files import Adapter, ModelFile, select_tensors
from nanogpt.tokenizers import BPETokenizer

FIXTURES = [
    "v1_rope_char",
    "v2_bpe",
    "v2_lora",
    "v2_f16",
    "v2_optimizer",
    "old015_v2_char",
    "old015_v2_lora",
    "legacy_safetensors",
    "legacy_manifest",
]
TEXT = "The cat sat on the mat, and  the dog... sat on the cat!\nCafé 你好 😀😀 <eos> <|a|>\n" * 3
CHAT = [
    {"role": "system", "content": "the dog"},
    {"role": "user", "content": "The cat sat?"},
    {"role": "assistant", "content": "on the mat"},
    {"role": "user", "content": "and the dog"},
    {"role": "assistant", "content": "Café 😀"},
]
needs_hub = pytest.mark.skipif(
    os.environ.get("NANOGPT_TEST_HUB") != "1", reason="downloads; set NANOGPT_TEST_HUB=1"
)


def random_model(arch="genai-v2", tokenizer="bpe", **fields):
    shape = {"vocab_size": 64, "block_size": 16, "n_layer": 2, "n_head": 2, "n_embd": 16}
    config = GPTConfig(arch=arch, **shape | fields)
    rng = np.random.default_rng(0)
    tensors = {
        name: rng.normal(0, 0.3, shape).astype(np.float32)
        for name, shape in config.tensor_shapes().items()
    }
    if tokenizer == "bpe":
        tokenizer = BPETokenizer.train(TEXT, config.vocab_size)
    return ModelFile(config, tensors, tokenizer)


def random_adapter(model, variables=("*_cAttn",), rank=2):
    rng = np.random.default_rng(rank)
    adapter = Adapter(rank, 3.0, list(variables))
    for name in select_tensors(variables, model.tensors):
        if model.tensors[name].ndim == 2:
            rows, columns = model.tensors[name].shape
            shapes = (rows, rank), (rank, columns)
            adapter.tensors[name] = tuple(rng.random(shape, np.float32) / 4 for shape in shapes)
    return adapter


def transformers_logits(folder, ids):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not report["missing_keys"]
    with torch.no_grad():
        return model(torch.tensor(ids, dtype=torch.long)).logits.numpy()


def unzip(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rezip(members, method=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def with_json(members, name, /, **changes):
    """The members with some keys of a JSON one changed, or removed if they are given as `...`."""
    value = json.loads(members[name]) | changes
    return members | {name: json.dumps({k: v for k, v in value.items() if v is not ...})}


def assert_same_tensors(ours, expected):
    assert ours.keys() == expected.keys()
    for name in expected:
        np.testing.assert_array_equal(ours[name], expected[name], err_msg=name)


def assert_same_model(ours, expected):
    assert ours.config.tensor_shapes() == expected.config.tensor_shapes()
    assert ours.config.arch == expected.config.arch
    assert_same_tensors(ours.tensors, expected.tensors)
    assert (ours.attached, ours.extras) == (expected.attached, expected.extras)
    assert ours.adapters.keys() == expected.adapters.keys()
    for name, adapter in expected.adapters.items():
        assert repr(ours.adapters[name]) == repr(adapter)
        assert_same_tensors(ours.adapters[name].named_tensors(name), adapter.named_tensors(name))
