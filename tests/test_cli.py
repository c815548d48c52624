"""The commands for language models, as a user runs them."""

import io
import re
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from small_models import TEXT, small_model, weights_of
from unet_formulas import random_network, tza_bytes

import nanogpt as ng
from nanogpt.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder with text.txt and small.zip, and gives (status, out, err)."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NANOGPT_DEVICE", "cpu")
    (tmp_path / "text.txt").write_text(TEXT * 9, encoding="utf-8")
    small_model(text=True, family="gpt2", block_size=64).save("small.zip", name="little")
    return lambda *arguments: (main(arguments), *capsys.readouterr())


def test_train_then_generate(run):
    status, out, err = run(
        "train", "text.txt", "-o", "m.zip", "--steps", "60", "--batch-size", "16"
    )
    assert status == 0
    assert re.match(r"Saved m.zip.*, validation loss 0\.\d{4}\n\n.+", out)
    assert re.search(r"60/60.*loss \d.*tokens/s", err)
    result = run("generate", "m.zip", "the quick", "--temperature", "0", "--stop", " over")
    assert result == (0, "the quick brown fox jumps\n", "")


@pytest.mark.parametrize(
    ("command", "expected"),
    [("", "finetune"), ("--version", ng.__version__), ("chat -h", "500"), ("finetune -h", "role")],
)
def test_help(command, expected, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(command.split())
    assert expected in capsys.readouterr().out


def test_train_needs_no_file_and_replaces_none(run, tmp_path):
    (tmp_path / "model.zip").write_text("precious")
    assert run("train", "--steps", "1")[0] == 0
    assert (tmp_path / "model.zip").read_text() == "precious"
    assert ng.load("model-2.zip").config.vocab_size > 90


def test_ctrl_c_saves_the_model(run):
    command = [sys.executable, "-m", "nanogpt", "train", "text.txt", "--steps", "9999999"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        seen = b""
        while b"tokens/s" not in seen:
            piece = process.stderr.read1()
            assert piece, seen
            seen += piece
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1].endswith(b"Saved model.zip; --resume goes on\n")
    assert process.returncode == 130
    done = ng.Trainer.load("model.checkpoint.zip").steps_done
    assert ng.load("model.zip").tokenizer.encode("fox")
    assert "unfinished run" in run("train", "text.txt", "-o", "model.zip")[2]
    assert "--batch-size 16, not 5" in run("train", "text.txt", "--resume", "--batch-size=5")[2]
    assert "--preset None, not char" in run("train", "text.txt", "--resume", "--preset=char")[2]
    assert run("train", "text.txt", "--resume", f"--steps={done + 2}", "--learning-rate=0")[0] == 0
    resumed = ng.Trainer.load("model.checkpoint.zip")
    assert (resumed.steps_done, resumed.learning_rate) == (done + 2, 0)


def test_resume_gives_the_same_model_after_any_kill(run, tmp_path):
    arguments = ["train", "text.txt", "--steps", "40", "--dropout", "0.1", "--resume"]
    assert run(*arguments, "-o", "whole.zip")[0] == 0
    command = [sys.executable, "-m", "nanogpt", *arguments, "-o", "m.zip", "--checkpoint-every=0"]
    checkpoint = tmp_path / "m.checkpoint.zip"

    def stamp():
        return checkpoint.exists() and checkpoint.stat().st_mtime_ns

    for delay in (0, 0.003, 0.011, 0.029):  # it spends most of its time saving
        before = stamp()
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            while stamp() == before and process.poll() is None:
                time.sleep(0.001)
            time.sleep(delay)
            process.kill()
    assert run(*arguments, "-o", "m.zip")[0] == 0
    whole, resumed = (weights_of(ng.load(name)) for name in ("whole.zip", "m.zip"))
    assert all(np.array_equal(whole[name], resumed[name]) for name in whole)


def test_what_a_killed_save_left_is_cleared_away(run, tmp_path):
    code = """
import os
from nanogpt.files import atomic_write
with atomic_write("m.checkpoint.zip"), atomic_write("other.zip"):
    os._exit(0)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert len(list(tmp_path.glob(".*.tmp"))) == 2
    assert run("train", "text.txt", "--steps", "1", "-o", "m.zip")[0] == 0
    assert [path.name[:10] for path in tmp_path.glob(".*.tmp")] == [".other.zip"]


def test_finetune(run):
    status, out, _ = run(
        "finetune", "small.zip", "text.txt", "--lora", "a", "--rank", "2", "-o", "m.zip"
    )
    assert (status, out[:11]) == (0, "Saved m.zip")
    base, tuned = ng.load("small.zip"), ng.load("m.zip")
    assert tuned.parameters()["block_0_mlpOut_a_loraA"].shape == (192, 2)
    assert tuned.perplexity(TEXT) < base.perplexity(TEXT)
    tuned.detach_lora()
    assert all(np.array_equal(t, weights_of(tuned)[name]) for name, t in weights_of(base).items())


def test_generate_follows_its_options(run):
    expected = ng.Generator("small.zip").generate("dog " * 20, 7, 0.8, top_k=5, seed=2)
    options = ["--max-tokens", "7", "--temperature", "0.8", "--top-k", "5", "--seed", "2"]
    status, out, err = run("generate", "small.zip", "dog " * 20, *options)
    assert (status, out) == (0, f"{'dog ' * 20}{expected.text}\n")
    assert "first 17 tokens did not fit" in err


@pytest.mark.filterwarnings("ignore::nanogpt.UnknownCharacterWarning")  # in random replies
def test_chat(run, monkeypatch):
    chat = ng.Generator("small.zip").chat("fox", max_tokens=4, temperature=0)
    replies = [chat.send("dog"), chat.more(), chat.retry(), chat.send("a")]
    monkeypatch.setattr(sys, "stdin", io.StringIO("/more\ndog\n/more\n/retry\n\na\n/new\ndog\n"))
    status, out, err = run("chat", "small.zip", "--system=fox", "--max-tokens=4", "--temperature=0")
    assert (status, out) == (0, "".join(f"{reply}\n" for reply in [*replies, replies[0]]))
    assert "no reply for /more" in err


def test_devices_info_and_export(run, tmp_path):
    out = run("devices")[1]
    assert out.startswith("* cpu")
    assert all(device.name in out for device in ng.devices())
    out = run("info", "small.zip")[1]
    assert re.search(r"name +little\narchitecture +gpt2\nparameters +62,256\n", out)
    small_model(family="gpt2").save("bare.zip")
    assert run("export", "bare.zip", "folder")[0] == 0
    assert (tmp_path / "folder/model.safetensors").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train missing.txt", "missing.txt: No such file"),
        ("train small.zip", "small.zip: it is a model, not training data"),
        ("train text.txt -o text.txt", "would overwrite"),
        ("train text.txt -o no/m.zip", "no/m.zip: No such file"),
        ("train text.txt -o .", "Is a directory"),
        ("train text.txt --device tpu", "'tpu'"),
        ("train text.txt --steps 0", "steps must be from 1"),
        ("generate missing.zip", "missing.zip"),
        ("generate text.txt", "text.txt"),
        ("generate small.zip --temperature -1", "temperature"),
    ],
)
def test_failures_print_their_cause(arguments, message, run):
    status, out, err = run(*arguments.split())
    assert (status, out) == (1, "")
    assert re.search(f"^nanogpt: .*{message}", err, re.MULTILINE)


def test_info_on_a_denoisers_weights(run, tmp_path):
    (tmp_path / "mine.tza").write_bytes(tza_bytes(random_network(2, large=True)))
    status, out, _ = run("info", "mine.tza")
    assert status == 0
    assert re.search("not official.*\narchitecture +large U-Net\ninputs +colour and albedo\n", out)
    (tmp_path / "cut.tza").write_bytes((tmp_path / "mine.tza").read_bytes()[:-9])
    assert "cut.tza: it is truncated" in run("info", "cut.tza")[2]
