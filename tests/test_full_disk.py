"""A save that runs out of room raises OSError with the file's name, and leaves all as it was."""

import contextlib
import errno
import itertools
import os
from pathlib import Path

import numpy as np
import pytest
from small_models import TEXT
from unet_formulas import random_network, tza_bytes

import nanogpt as ng
from nanogpt.data import cache
from nanogpt.image_files import Image, write_image

resource = pytest.importorskip("resource")


def model_of(version):
    config = ng.GPTConfig(vocab_size=60, block_size=8, n_layer=1, n_head=2, n_embd=32 * version)
    model = ng.GPT(config, ng.BPETokenizer.train(TEXT, 60), "cpu")
    model.create_lora("a", rank=version)
    return model


def image_saver(name):
    def save(version):
        pixels = np.random.default_rng(version).random((100, 100, 3), np.float32)
        write_image(name, Image(pixels, gamma=1))

    return save


def fit(version):
    ng.Trainer(model_of(version), 2).fit([TEXT * 9], 1, checkpoint="run.zip", progress=False)


SAVES = {
    "model": lambda version: model_of(version).save("model.zip"),
    "adapter": lambda version: model_of(version).save_lora("a", "adapter.zip"),
    "checkpoint": lambda version: ng.Trainer(model_of(version)).save("run.zip"),
    "fit": fit,
    "tza": lambda seed: ng.UNet(tza_bytes(random_network(1, seed=seed)), "cpu").save("a.tza"),
    "export": lambda version: model_of(version).export("."),
    **{suffix: image_saver(f"a.{suffix}") for suffix in ("png", "jpg", "pfm", "hdr", "exr")},
}


@contextlib.contextmanager
def room_for(size):
    """The system itself refuses to make any file larger."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(params=SAVES)
def save(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return SAVES[request.param]


def test_room_runs_out_on_the_way(save, tmp_path):
    save(2)
    size = max(map(len, contents(tmp_path).values()))
    save(1)
    before = contents(tmp_path)
    for room in 0, size // 2, size - 50:
        with pytest.raises(OSError, match="too large") as caught, room_for(room):
            save(2)
        assert Path(caught.value.filename).name in before
        assert contents(tmp_path) == before


def test_the_disk_tells_only_when_it_is_flushed(save, tmp_path, monkeypatch):
    def fsync(descriptor):
        flushed.add(os.fstat(descriptor).st_ino)
        if len(flushed) > files_that_fit:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    save(1)
    before, flushed = contents(tmp_path), set()
    monkeypatch.setattr(os, "fsync", fsync)
    for files_that_fit in range(len(before)):  # noqa: B007
        flushed.clear()
        with pytest.raises(OSError, match="No space"):
            save(2)
        assert contents(tmp_path) == before


def test_a_run_goes_on_once_there_is_room(tmp_path):
    whole, stopped = (ng.Trainer(model_of(1), 2) for _ in range(2))
    whole.fit([TEXT * 9], 4)
    with pytest.raises(OSError, match="too large"), room_for(100):
        stopped.fit([TEXT * 9], 4, checkpoint=tmp_path / "run.zip", checkpoint_every=0)
    assert 0 < stopped.steps_done < 4
    assert stopped.resume([TEXT * 9]).loss == whole.model.history.loss


def test_the_cache_of_tokens(tmp_path, monkeypatch):
    def parts():
        return itertools.repeat({"ids": np.arange(1000)}, 3)

    monkeypatch.setenv("NANOGPT_CACHE", str(tmp_path))
    key = cache.key_of("full")
    with pytest.raises(ng.Error, match=r"too large.*NANOGPT_CACHE"), room_for(20_000):
        cache.cached(key, parts)
    assert not (tmp_path / "tokens" / key).exists()
    assert len(cache.cached(key, parts)["ids"]) == 3000
