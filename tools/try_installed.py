"""Trains, generates and denoises with the installed package, as its user would."""

import subprocess
import sysconfig
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import nanogpt as ng
from nanogpt.checkup.unet_formulas import network_formula, random_network, tza_bytes


def nanogpt(folder: Path, *arguments: str) -> str:
    command = [Path(sysconfig.get_path("scripts"), "nanogpt"), *arguments, "--device", "cpu"]
    done = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout


def train_and_generate(folder: Path) -> None:
    text = "the quick brown 狐 jumps over the lazy dog. "
    (folder / "text.txt").write_text(text * 20, encoding="utf-8")
    nanogpt(folder, "train", "text.txt", "-o", "m.zip", "--steps", "60", "--batch-size", "16")
    written = nanogpt(folder, "generate", "m.zip", "the quick", "--temperature", "0")
    assert written.startswith(text), written


def denoise(folder: Path) -> None:
    tensors = random_network(images=1)
    noisy = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    (folder / "tiny.tza").write_bytes(tza_bytes(tensors))
    Image.fromarray(noisy).save(folder / "noisy.png")
    nanogpt(folder, "denoise", "noisy.png", "-o", "clean.png", "--weights", "tiny.tza")
    exact = 255 * network_formula(tensors, noisy / 255).clip(0, 1)
    with Image.open(folder / "clean.png") as clean:
        np.testing.assert_allclose(np.asarray(clean), exact, atol=0.51)


if __name__ == "__main__":
    assert Path(ng.__file__).is_relative_to(sysconfig.get_path("platlib")), ng.__file__
    with tempfile.TemporaryDirectory() as name:
        train_and_generate(Path(name))
        denoise(Path(name))
