"""Control codes from generated text, file names and files' contents never reach a terminal."""

import os
import re
import sys

import numpy as np
import pytest
from hub_tokenizers import byte_level_tokenizer
from small_models import TEXT
from unet_formulas import random_network, tza_bytes

import nanogpt as ng
from nanogpt.cli import main
from nanogpt.errors import warn
from nanogpt.image_files import Image, write_image
from nanogpt.terminal import printable

CODES, SHOWN = "\x1b]0;x\x07\x9b2J", r"\x1b]0;x\x07\x9b2J"


def hostile_model():
    """All its tokens are control codes."""
    tokenizer = ng.BPETokenizer([CODES] * 8, [])
    config = ng.GPTConfig(arch="gpt2", vocab_size=8, block_size=8, n_layer=1, n_embd=8)
    model = ng.GPT(config, tokenizer, "cpu")
    model.metadata = {CODES: CODES}
    model.create_lora(CODES)
    return model


def test_control_codes_are_spelt_out():
    assert printable(f"a{CODES}\r\tb\n\udc80é") == f"a{SHOWN}\\r\tb\n\\udc80é"


def test_results_errors_and_warnings_in_python(tmp_path):
    result = ng.Generator(hostile_model()).generate([0], 1)
    assert (result.text, str(result)) == (CODES, SHOWN)
    with pytest.raises(ng.FormatError, match=re.escape(SHOWN[:-6])):
        ng.UNet(tza_bytes({CODES[:-3]: np.ones((1, 1), "f2")}), "cpu")
    with pytest.warns(UserWarning, match=re.escape(SHOWN)):
        warn(UserWarning(CODES))
    with pytest.raises(ValueError, match=re.escape(SHOWN)):
        byte_level_tokenizer(f"{{{{ raise_exception('{CODES}') }}}}").encode_prompt([])


@pytest.fixture
def hostile_folder(tmp_path, monkeypatch):
    if os.name != "posix":
        pytest.skip("file names cannot hold control codes")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NANOGPT_DEVICE", "cpu")
    hostile_model().save("model.zip", name=CODES)
    (tmp_path / f"{CODES}.txt").write_text(TEXT * 9, encoding="utf-8")
    (tmp_path / "unet.tza").write_bytes(tza_bytes(random_network(1)))
    write_image(f"{CODES}.exr", Image(np.ones((4, 4, 3), np.float32), gamma=1))
    exr = (tmp_path / f"{CODES}.exr").read_bytes()
    name = CODES.encode().ljust(len("lineOrder"), b"a")
    attribute = name + b"\0float\0" + (3).to_bytes(4, "little") + b"abc"
    (tmp_path / "header.exr").write_bytes(exr[:8] + attribute + exr[8:])
    (tmp_path / "pixels.exr").write_bytes(exr[:-9])


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("generate model.zip --max-tokens 2", 0),
        ("info model.zip", 0),
        ("info @.txt", 1),
        ("info @.zip", 1),
        ("info model.zip @", 2),
        ("export model.zip @", 0),
        ("train @.txt -o @.zip --preset tiny --steps 1 --batch-size 1", 0),
        ("finetune model.zip @.txt -o @.zip --steps 1", 0),
        ("denoise @.exr -o @.png --weights unet.tza", 0),
        ("denoise @.exr header.exr pixels.exr -o {name}.png --weights unet.tza", 1),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_commands(command, status, hostile_folder, capfd, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setattr("nanogpt.cli.train.SAMPLE_TOKENS", 2)
    try:
        assert main([word.replace("@", CODES) for word in command.split()]) == status
    except SystemExit as refusal:
        assert refusal.code == status
    text = "".join(capfd.readouterr())
    assert SHOWN in text
    assert not re.search("[\x1b\x07\x9b]", text), text
