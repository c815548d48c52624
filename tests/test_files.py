"""Saving and reading zips, in each of their forms."""

import json
import os
import zipfile

import numpy as np
import pytest
import safetensors.numpy
from hub_tokenizers import byte_level_tokenizer
from model_files import (
    CHAT,
    FIXTURES,
    TEXT,
    assert_same_model,
    assert_same_tensors,
    random_adapter,
    random_model,
    rezip,
    unzip,
    with_json,
)

from nanogpt.errors import FormatError
from nanogpt.files import (
    atomic_write,
    encode_tensors,
    read_adapter,
    read_model,
    select_tensors,
    write_adapter,
    write_model,
)
from nanogpt.tokenizers import CharTokenizer


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.zip"


def saved(model, path):
    write_model(path, model)
    return unzip(path)


@pytest.mark.parametrize("name", FIXTURES)
def test_fixtures_survive_a_save(shared, path, name):
    model = read_model(shared / f"fixtures/genai/{name}.zip")
    write_model(path, model)
    again = read_model(path)
    assert_same_model(again, model)
    assert again.meta == model.meta | {"version": 2, "application": "@genai-fi/nanogpt"}
    assert again.meta["name"] == name


@pytest.mark.parametrize("name", ["v1_rope_char", "v2_bpe", "v2_lora", "v2_optimizer"])
def test_we_write_what_the_browser_library_wrote(shared, path, name):
    source = shared / f"fixtures/genai/{name}.zip"
    theirs, ours = unzip(source), saved(read_model(source), path)
    assert ours.keys() == theirs.keys()
    if b'"char"' in theirs["tokeniser.json"]:  # as it does itself after a load
        theirs["tokeniser.json"] = theirs["tokeniser.json"].replace(b'"<pad>"', b'""')
    for member in ours:
        if member.endswith(".json"):
            assert json.loads(ours[member]) == json.loads(theirs[member])
        else:
            assert_same_tensors(*(safetensors.numpy.load(z[member]) for z in (ours, theirs)))
    assert b"__metadata__" not in ours["model.safetensors"]


@pytest.mark.parametrize(
    "fields",
    [
        {"arch": "genai-v2", "mlp_factor": 1.5},
        {"arch": "genai-v1"},
        {"arch": "genai-v1", "rope": False},
        {"arch": "gpt2", "tokenizer": None},
        {"arch": "llama", "n_kv_head": 1, "tie_embeddings": False, "rope_base": 5e5},
    ],
)
def test_round_trip(path, fields):
    model = random_model(**fields)
    model.tensors = {name: np.asfortranarray(tensor) for name, tensor in model.tensors.items()}
    model.adapters = {"a_b": random_adapter(model), "ä 2": random_adapter(model, ["*"], rank=3)}
    model.attached, model.window_size = "a_b", "SSL"
    model.meta = {"meta": {"by": "Zoë"}, "new": np.arange(2), "training": {"loss": float("nan")}}
    model.extras = {"notes/a.txt": b"\xff", "optimizer.safetensors": b""}
    write_model(path, model)
    for source in path, str(path), path.read_bytes():
        again = read_model(source)
        assert_same_model(again, model)
        assert (again.config, again.window_size, again.source) == (model.config, "SSL", None)
        assert again.meta.items() >= {"meta": {"by": "Zoë"}, "new": [0, 1]}.items()
        assert again.meta["training"] == {"loss": None}
        assert getattr(again.tokenizer, "vocab", None) == getattr(model.tokenizer, "vocab", None)


def test_a_hub_tokeniser_is_saved_too(path):
    tokenizer = byte_level_tokenizer()
    write_model(path, random_model("llama", tokenizer, vocab_size=288))
    again = read_model(path)
    assert again.tokenizer.encode_conversation(CHAT) == tokenizer.encode_conversation(CHAT)
    assert (again.tokenizer.stop_ids, again.tokenizer.vocab_size, again.extras) == ({0, 2}, 288, {})


def test_a_short_vocabulary_is_padded_to_the_embedding(path):
    tokenizer = CharTokenizer.train(TEXT)
    members = saved(random_model(tokenizer=tokenizer), path)
    assert len(json.loads(members["tokeniser.json"])["vocab"]) == 64
    members = with_json(members, "tokeniser.json", vocab=tokenizer.vocab)
    model = read_model(rezip(with_json(members, "config.json", vocab_size=tokenizer.vocab_size)))
    assert model.config.vocab_size == model.tokenizer.vocab_size == 64
    assert model.tokenizer.decode(model.tokenizer.encode(TEXT)) == TEXT


def test_float16(path):
    model = random_model()
    write_model(path, model, dtype="float16")
    tensors = read_model(path).tensors
    assert {tensor.dtype.name for tensor in tensors.values()} == {"float16"}
    assert_same_tensors(tensors, {k: v.astype(np.float16) for k, v in model.tensors.items()})
    model.tensors["block_1_cProj"][0, 0] = -1e5
    with pytest.raises(ValueError, match="block_1_cProj holds 100000"):
        write_model(path, model, dtype="float16")


def test_zips_and_folders_as_people_make_them(path, tmp_path):
    model = random_model()
    members = saved(model, path)
    del members["meta.json"]
    members["config.json"] = members["config.json"].decode().encode("utf-8-sig")
    litter = {"m/": b"", "m/.DS_Store": b"x", "__MACOSX/m/._config.json": b"x"}
    in_a_folder = litter | {f"m/{name}": data for name, data in members.items()}
    assert_same_model(read_model(rezip(in_a_folder, zipfile.ZIP_DEFLATED)), model)
    for name, data in (members | {"private.json": b"{}"}).items():
        (tmp_path / name).write_bytes(data)
    assert_same_model(read_model(tmp_path), model)


def test_releases_before_named_adapters(path):
    model = random_model("genai-v1")
    model.adapters, model.attached = {"default": random_adapter(model)}, "default"
    members = with_json(saved(model, path), "meta.json", phase="finetuned")
    lora = {"rank": 2, "alpha": 3.0, "variables": ["*_cAttn"]}
    members = with_json(
        members, "config.json", model_type="GenAI_NanoGPT_1", loraConfig=lora, loraName=...
    )
    tensors = safetensors.numpy.load(members["model.safetensors"])
    unnamed = {name.replace("_default", ""): tensor for name, tensor in tensors.items()}
    again = read_model(rezip(members | {"model.safetensors": encode_tensors(unnamed)}))
    assert_same_model(again, model)
    assert again.meta["mode"] == "conversational"


def test_the_manifest_form(path):
    model = random_model("genai-v1", rope=False)
    config = {"vocabSize": 64, "blockSize": 16, "nLayer": 2, "nHead": 2, "nEmbed": 16}
    specs = {k: [{"shape": v.shape, "min": 5, "scale": 7}] for k, v in model.tensors.items()}
    members = {f"{name}.bin": tensor.tobytes() + b"more" for name, tensor in model.tensors.items()}
    members["manifest.json"] = json.dumps({"config": config, "weightSpec": specs, "meta": {"a": 1}})
    again = read_model(rezip(members))
    assert_same_model(again, model)
    assert again.meta == {"meta": {"a": 1}}
    with pytest.raises(FormatError, match=r"token_embedding\.bin has 4 bytes"):
        read_model(rezip(members | {"token_embedding.bin": b"four"}))
    with pytest.raises(FormatError, match="LayerNorm"):
        read_model(rezip(with_json(members, "manifest.json", weightSpec={"final_layer_norm": []})))


def test_adapters_that_the_browser_library_saved_badly(path):
    model = random_model()
    model.adapters = {"old": random_adapter(model)}
    members = saved(model, path)
    lora = json.loads(members["config.json"])["loraConfig"]["old"]

    def read(**changes):
        return read_model(rezip(with_json(members, "config.json", **changes)))

    assert list(read(loraConfig={"renamed": lora}).adapters) == ["renamed"]
    with pytest.warns(UserWarning, match="without alpha .* 'old'"):
        assert not read(loraConfig=...).adapters
    with pytest.warns(UserWarning, match="without tensors .* 'untrained'"):
        assert list(read(loraConfig={"old": lora, "untrained": lora}).adapters) == ["old"]
    with pytest.raises(FormatError, match="attached adapter 'untrained'"):
        read(loraConfig={"old": lora, "untrained": lora}, loraName="untrained")
    with pytest.raises(FormatError, match="block_0_cProj_old_loraA"):
        read(loraConfig={"old": lora | {"variables": ["block_*"]}})
    with pytest.raises(FormatError, match=r"\(16, 2\), but must have \(16, 3\)"):
        read(loraConfig={"old": lora | {"rank": 3}})


def test_an_adapter_alone(path):
    model = random_model()
    adapter = random_adapter(model, ["token_embedding", "*Out"])
    write_adapter(path, "poet", adapter)
    name, again = read_adapter(path)
    assert (name, repr(again)) == ("poet", repr(adapter))
    assert_same_tensors(again.named_tensors(name), adapter.named_tensors(name))
    again.check(model.config, name)
    with pytest.raises(ValueError, match="block_2_mlpOut_poet_loraA"):
        again.check(random_model(n_layer=3).config, name)
    with pytest.raises(FormatError, match="adapter without its model"):
        read_model(path)

    model.adapters = {"poet": adapter, "chat": random_adapter(model, rank=5)}
    write_model(path, model)
    assert read_adapter(path, "chat")[1].rank == 5
    with pytest.raises(ValueError, match=r"\['poet', 'chat'\]"):
        read_adapter(path)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda m: m.tensors.pop("block_0_cProj"), "missing: 'block_0_cProj'"),
        (lambda m: m.extras.update({"config.json": b""}), "own names: 'config.json'"),
        (lambda m: m.extras.update({"../a": b""}), "inside the zip"),
        (lambda m: m.meta.update(when=object()), "cannot be saved as JSON"),
        (lambda m: setattr(m, "attached", "poet"), "'poet' is not among"),
        (lambda m: setattr(m, "tokenizer", m.tokenizer.padded(65)), "65 tokens"),
    ],
)
def test_a_refused_save_leaves_the_old_file(path, spoil, message):
    path.write_bytes(b"old")
    model = random_model()
    spoil(model)
    with pytest.raises((ValueError, TypeError), match=message):
        write_model(path, model)
    assert path.read_bytes() == b"old"


@pytest.mark.skipif(os.name != "posix", reason="links, modes and pipes")
def test_atomic_write_keeps_links_modes_and_pipes(path, tmp_path):
    link, pipe = tmp_path / "link", tmp_path / "pipe"
    path.touch(0o600)
    link.symlink_to(path)
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        for target in link, pipe:
            with atomic_write(target) as file:
                file.write(b"new")
        assert reader.read() == path.read_bytes() == b"new"
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(FileNotFoundError, match="nowhere/a'"), atomic_write(tmp_path / "nowhere/a"):
        pass


@pytest.mark.parametrize(
    ("globs", "expected"),
    [
        (["*"], "a_0 a_1 a_12 b_2"),
        ("a_1", "a_1"),
        (["b_2", "a_?"], "a_0 a_1 b_2"),
        (["*_[02]"], "a_0 b_2"),
        (["a_[^0]", "A_*"], "a_1"),
        (["{a,b}_{0,2,1{2,3}}"], "a_0 a_12 b_2"),
        (["a_{1..12}"], "a_1 a_12"),
        (["!a_*"], "b_2"),
        (["!{a_0,b_2}"], "a_1 a_12"),
        (["a_*", "!a_0"], "a_0 a_1 a_12 b_2"),
        (["_", ""], ""),
    ],
)
def test_globs(globs, expected):
    assert select_tensors(globs, ["a_0", "a_1", "a_12", "b_2"]) == expected.split()
