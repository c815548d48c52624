"""Several ranks under mpirun."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from small_models import TEXT, small_model, weights_of

import nanogpt as ng
from nanogpt.cli import main
from nanogpt.image_files import Image, read_image, write_image

pytest.importorskip("mpi4py")
MPIRUN = shutil.which("mpirun", path=f"{sys.prefix}/bin") or shutil.which("mpirun")


@pytest.fixture
def mpirun(tmp_path, monkeypatch):
    if not MPIRUN:
        pytest.skip("no mpirun")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.txt").write_text(TEXT * 9, encoding="utf-8")

    def run(*arguments):
        command = [MPIRUN, "-n", "2", sys.executable, *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=240)

    return run


@pytest.mark.one_tier
def test_two_ranks_match_one_with_the_doubled_batch(mpirun, device):
    small_model(text=True, n_layer=1).save("base.zip")
    common = f"finetune base.zip text.txt --steps 5 --device {device} --precision fp32".split()
    done = mpirun("-m", "nanogpt", *common, "--batch-size", "2", "-o", "two.zip")
    assert (done.returncode, done.stdout.count("Saved")) == (0, 1), done.stderr
    assert main([*common, "--batch-size", "4", "-o", "one.zip"]) == 0
    base, one, two = (weights_of(ng.load(f"{name}.zip", "cpu")) for name in ("base", "one", "two"))
    for name in one:
        np.testing.assert_allclose(two[name], one[name], rtol=0, atol=1e-5)
        assert np.abs(one[name] - base[name]).max() > 1e-4


def test_ranks_train_and_resume(mpirun):
    for steps in ("3", "5"):
        done = mpirun(
            "-m", "nanogpt", "train", "text.txt", "--device=cpu", "--resume", "--steps", steps
        )
        assert done.returncode == 0, done.stderr
    assert ng.Trainer.load("model.checkpoint.zip", "cpu").steps_done == 5


@pytest.mark.parametrize("death", ["os.kill(os.getpid(), 9)", "1 / 0"])
def test_a_dead_rank_ends_the_job(death, mpirun):
    code = f"""
import os, sys
from mpi4py import MPI
from nanogpt import cli
from nanogpt.training.run import Run
if MPI.COMM_WORLD.rank == 1:
    Run._call_back = lambda *_: {death}
sys.exit(cli.main(["train", "text.txt", "--device=cpu", "--steps=999999"]))
"""
    assert mpirun("-c", code).returncode != 0


def test_ranks_share_frames(mpirun, shared, monkeypatch):
    monkeypatch.setenv("NANOGPT_OIDN_WEIGHTS", str(shared / "oidn-weights"))
    frames = np.random.default_rng(0).random((3, 8, 8, 3), np.float32)
    for i, frame in enumerate(frames):
        write_image(f"{i}.pfm", Image(frame, gamma=1))
    Path("out").mkdir()
    done = mpirun(
        "-m", "nanogpt", "denoise", "0.pfm", "1.pfm", "2.pfm", "-o", "out", "--device=cpu"
    )
    assert (done.returncode, done.stdout.count("Saved")) == (0, 3), done.stderr
    for i, frame in enumerate(frames):
        np.testing.assert_array_equal(
            read_image(f"out/{i}.pfm").pixels, ng.denoise(frame, device="cpu")
        )
