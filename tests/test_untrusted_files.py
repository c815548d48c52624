"""Damaged and hostile files are refused with a FormatError, in little memory."""

import contextlib
import json
import random
import struct
import time
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from faulty_system import on_faulty_system_fixture  # noqa: F401
from model_files import random_adapter, random_model, rezip, unzip, with_json
from test_remote_files import server  # noqa: F401

import nanogpt as ng
from nanogpt.errors import Error, FormatError
from nanogpt.files import encode_tensors, read_model, write_model


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    path = tmp_path_factory.mktemp("untrusted") / "model.zip"
    model = random_model("genai-v1", n_layer=1, n_embd=4)
    model.adapters = {"a": random_adapter(model)}
    write_model(path, model)
    return unzip(path)


def assert_refused(data, message):
    tracemalloc.start()
    try:
        with pytest.raises(FormatError, match=message):
            read_model(data)
        assert tracemalloc.get_traced_memory()[1] < 40 << 20
    finally:
        tracemalloc.stop()


def lora(**changes):
    return {"loraConfig": {"a": {"rank": 2, "alpha": 1, "variables": ["*_cAttn"]} | changes}}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_hidden_layers": 2}, "missing: 'block_1_rms1'"),
        ({"num_hidden_layers": 16_000_000}, "16000000 layers"),
        ({"num_hidden_layers": 10**30}, "n_layer must be from"),
        ({"hidden_size": 8}, r"token_embedding has shape \(64, 4\), but must have \(64, 8\)"),
        ({"hidden_size": "4"}, "integer, not '4'"),
        ({"hidden_size": ...}, "lacks hidden_size"),
        ({"vocab_size": 16_000_000}, "token_embedding has shape"),
        ({"block_size": 16_000_000}, "context of 16000000"),
        ({"mlpFactor": 1e30}, "mlpHidden has shape"),
        ({"useRope": False}, "positional_embedding"),
        ({"model_type": "GenAI_NanoGPT_v2"}, "no place for the tensors .*rms"),
        ({"model_type": "mamba"}, "'mamba' is not implemented"),
        ({"loraName": "b"}, "'b' is not among"),
        (lora(rank=10**12), "must have"),
        (lora(alpha=float("inf")), "finite"),
        (lora(variables=["{a,b}" * 40]), "more than 1024 patterns"),
        (lora(variables=["*?" * 200 + "x"]), "no place for"),
        (lora(variables=["{1..999}" + "*?" * 200]), "globs expand to over"),
        (lora(variables=["@(a|b)"]), "parentheses"),
    ],
)
def test_configurations(members, changes, message):
    assert_refused(rezip(with_json(members, "config.json", **changes)), message)


def header(entries, data=b""):
    text = json.dumps(entries).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(count, start, end):
    return {"dtype": "F32", "shape": [count], "data_offsets": [start, end]}


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("config.json", b"[" * 200_000, "nested too deeply"),
        ("meta.json", b'{"a":' + b"[" * 400 + b"]" * 400 + b"}", "nested too deeply"),
        ("meta.json", b"[" + b"[]," * 800_000 + b"0]", "values, over the limit"),
        ("meta.json", b"[]", "must hold an object"),
        ("meta.json", b"\xff{", "meta.json is not JSON"),
        ("meta.json", b'{"reference": "/some/model.zip"}', "neither an http"),
        ("meta.json", b'{"reference": "file:///some/model.zip"}', "neither an http"),
        ("tokeniser.json", b'{"vocab": [1]}', "tokeniser.json: a token must be a str"),
        ("tokeniser.json", b'{"type": "bpe", "vocab": ["a"], "merges": ["ab"]}', "pair"),
        ("tokeniser.json", json.dumps({"vocab": ["a"] * 65}), "65 tokens"),
        ("model.safetensors", b"", "damaged"),
        ("model.safetensors", b"\xff" * 16, "header claims"),
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("model.safetensors", header({"a": entry(2**40, 0, 2**42)}), "damaged"),
        (
            "model.safetensors",
            header({"a": entry(1, 0, 4), "b": entry(1, 0, 4)}, b"1234"),
            "(?i)offset",
        ),
        ("model.safetensors", header({"a": entry(1, 0, 4) | {"dtype": "U32"}}, b"1234"), "U32"),
        ("model.safetensors", encode_tensors({"a": np.ones(1)}), "missing"),
        ("../escape", b"", "inside the zip"),
        ("a\\..\\..\\escape", b"", "inside the zip"),
        ("/escape", b"", "inside the zip"),
    ],
    ids=lambda value: repr(value[:24]),
)
@pytest.mark.filterwarnings("ignore:adapters that were saved")
def test_members(members, name, data, message):
    assert_refused(rezip(members | {name: data}), message)


def test_brackets_in_strings_are_not_nesting(members):
    meta = {"meta": ["\\", '"' + "[{" * 99, "丢" + "[" * 99]}
    for encoding in "utf-8", "utf-8-sig", "utf-16":
        data = json.dumps(meta, ensure_ascii=False).encode(encoding)
        assert read_model(rezip(members | {"meta.json": data})).meta == meta


def patch_last_entry(data, offset, value):
    """Changes a field of the last member's record in the zip's directory."""
    at = data.rindex(b"PK\x01\x02") + offset
    return data[:at] + struct.pack("<I", value) + data[at + 4 :]


def test_archives(members):
    whole = rezip(members)
    assert_refused(b"", "not a zip")
    assert_refused(b"<!DOCTYPE html>", "not a zip")
    assert_refused(whole[:-100], "not a zip")
    assert_refused(whole.replace(b"GenAI", b"genAI"), "'config.json' is damaged")
    assert_refused(rezip({"a.txt": b""}), "'config.json' is missing")
    assert_refused(rezip(members, zipfile.ZIP_BZIP2), "other than deflate")
    assert_refused(rezip({str(i): b"" for i in range(10_001)}), "members")
    assert_refused(patch_last_entry(whole, 8, 1), "encrypted")
    assert_refused(patch_last_entry(whole, 42, 0), "overlaps")


def test_zip_bombs(members):
    bomb = rezip(members | {"zeros": bytes(48 << 20)}, zipfile.ZIP_DEFLATED)
    assert_refused(patch_last_entry(bomb, 24, 2**31), "expand to")
    assert_refused(patch_last_entry(bomb, 24, 1000), "'zeros' is damaged")
    with pytest.raises(FormatError, match="bytes, over the limit"):
        read_model(rezip(members | {"meta.json": bytes(33 << 20)}))


def with_shared_members(data, copies):
    """A zip whose directory lists its last member again and again, as the worst bombs do."""
    end = data.rindex(b"PK\x05\x06")
    more = data[data.rindex(b"PK\x01\x02") : end] * copies
    (size,) = struct.unpack_from("<I", data, end + 12)
    return (
        data[:end]
        + more
        + data[end : end + 12]
        + struct.pack("<I", size + len(more))
        + data[end + 16 :]
    )


def hostile_files(members, url):
    """The costliest file of each kind, some past a limit and some just within it."""
    training = {"optimizer.safetensors": b"", "optimizer_config.json": b"{}"}
    zeros = rezip(members | {"zeros": bytes(48 << 20)}, zipfile.ZIP_DEFLATED)
    overlapping = header({str(i): entry(1, 0, 4) for i in range(110_000)}, b"1234")
    changes = {
        "absurd tensor": {"model.safetensors": header({"a": entry(2**60, 0, 2**62)})},
        "absurd header": {"model.safetensors": struct.pack("<Q", 99 << 20) + b"{}"},
        "absurd config": with_json(members, "config.json", num_hidden_layers=2**24 - 1),
        "overlapping tensors": {"model.safetensors": overlapping},
        "parent folder": {"a/../../b": b""},
        "deep nesting": {"meta.json": b"[" * 1_400_000},
        "deep and wide": {
            "meta.json": b'{"a":[' + (b"[" * 70 + b"]" * 70 + b",") * 20_000 + b"0]}"
        },
        "wide run": training | {"training_run.json": b"[" + b"{}," * 2_000_000 + b"0]"},
        "cycle": {"meta.json": json.dumps({"reference": f"{url}/cycle.zip"})},
    }
    return {name: rezip(members | change) for name, change in changes.items()} | {
        "bomb": patch_last_entry(zeros, 24, 2**32 - 2),
        "bomb that hides its size": patch_last_entry(zeros, 24, 47 << 20),
        "overlapping members": with_shared_members(rezip(members), 9000),
        "countless members": with_shared_members(rezip(members), 300_000),
    }


def refuse_within_a_gigabyte(system, folder):
    """Also prints the processor time that each takes."""
    import resource

    resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))
    for path in sorted(Path(folder).iterdir()):
        start = time.process_time()
        with pytest.raises(FormatError) as caught:
            ng.Trainer.load(path, "cpu", allow_remote=True)
        print(f"{time.process_time() - start:.3f} s {path.stem}: {str(caught.value)[-70:]}")
        assert "without optimiser state" not in str(caught.value)
        del caught


def test_the_worst_files_under_a_memory_cap(members, on_faulty_system, server, tmp_path):  # noqa: F811
    for name, data in hostile_files(members, server.url).items():
        (tmp_path / f"{name}.zip").write_bytes(data)
    (tmp_path / "sparse").mkdir()
    with (tmp_path / "sparse/config.json").open("wb") as file:
        file.truncate(4 << 30)
    out = on_faulty_system(refuse_within_a_gigabyte, str(tmp_path), OPENBLAS_NUM_THREADS="1")
    print(out)
    assert len(out.splitlines()) == 14


@pytest.mark.filterwarnings("ignore:adapters that were saved")
def test_random_damage_raises_nothing_but_our_errors(members):
    rng = random.Random(0)
    values = [None, True, -1, 0, 3, 0.5, 1e400, 10**400, "", "a", [], [[]], ["a"], {}, {"a": {}}]
    whole, refused = rezip(members, zipfile.ZIP_DEFLATED), 0
    files = []
    for name in "config.json", "tokeniser.json", "meta.json":
        for key in [*json.loads(members[name]), "loraName", "reference", "phase"]:
            files += [rezip(with_json(members, name, **{key: value})) for value in values]
    for at in rng.choices(range(-300, 60), k=400):
        files.append(whole[:at] + rng.randbytes(1) + whole[at:][1:])
    for data in files:
        refused += 1
        with contextlib.suppress(Error):
            read_model(data)
            refused -= 1
    assert refused > len(files) / 3
