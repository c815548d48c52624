"""Tiling, memory, progress, stopping, threads and reuse, with random weights."""

import os
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from unet_fixtures import random_frame, stand_ins_fixture  # noqa: F401
from unet_formulas import random_network, tza_bytes

import nanogpt as ng
from nanogpt import _core
from nanogpt.denoising import clear_cache, workspace
from nanogpt.denoising.tiling import choose_tiling

pytestmark = pytest.mark.usefixtures("stand_ins")


@pytest.mark.parametrize("overlap", [80, 96, 192])
def test_cores_cover_the_frame_and_keep_their_distance(overlap):
    rng = np.random.default_rng(0)
    for height, width, area in rng.integers(1, [1500, 1500, 600_000], (60, 3)).tolist():
        tiling = choose_tiling(height, width, overlap, lambda s, a=area: s[0] * s[1] <= a)
        assert tiling.area <= max(area, (2 * overlap + 16) ** 2)
        for (window, spans), size in zip(tiling, (height, width), strict=True):
            assert [i for s in spans for i in range(size)[s.core]] == list(range(size))
            for outer, core in spans:
                assert outer.start % 16 == window % 16 == 0 and core.start < core.stop
                assert outer.start + window < size + 16
                assert outer.start == 0 or core.start - outer.start >= overlap
                assert outer.start + window >= size or outer.stop - core.stop >= overlap


def in_tiles(images, share=0.8, **options):
    """The result, and its tiles, with a share of the memory that the whole frame takes."""
    clear_cache()
    whole = ng.denoise(*images, **options)
    (needed,) = [space.bytes for network in workspace._networks for space in network.idle.values()]
    tiles = []
    # So small a limit is planned for with half of it in reserve.
    limit = 2 * share * needed / 2**20
    return whole, ng.denoise(*images, max_memory_mb=limit, progress=tiles.append, **options), tiles


CASES = {
    "across": ((21, 403), {}),
    "down": ((390, 5), {"hdr": False}),
    "large": ((9, 430), {"clean_aux": True}),
    "prefiltered": ((7, 790), {"prefilter": True, "quality": "fast"}),
    "alpha": ((7, 400), {"denoise_alpha": True}),
}


@pytest.mark.parametrize("case", CASES)
def test_tiled_equals_whole(case, device):
    size, options = CASES[case]
    color, albedo, normal = random_frame(*size)
    images = np.dstack([color, albedo[..., 0]]), albedo, normal
    whole, tiled, tiles = in_tiles(images, device=device, precision="fp32", **options)
    assert len(tiles) > 1
    np.testing.assert_allclose(tiled, whole, rtol=2e-5, atol=2e-5 * whole.mean())


@pytest.mark.parametrize("tap", [0, 2])
@pytest.mark.parametrize("large", [False, True])
def test_the_overlap_covers_all_that_a_pixel_sees(large, tap):
    """Each layer only shifts its input sideways, so the furthest influence is a strong one."""
    tensors = {name: np.zeros_like(t) for name, t in random_network(1, large).items()}
    for weight in (t for t in tensors.values() if t.ndim == 4):
        weight[:, 0, 1, tap] = 1
    unet = ng.UNet(tza_bytes(tensors), "cpu")

    def influence_from_beyond(distance):
        image = np.ones((16, 400), np.float32)
        image[:, 192 - distance : 208 + distance] = 0
        return unet.denoise(image, srgb=True)[:, 192:208].max()

    overlap = unet._network.overlap
    assert influence_from_beyond(overlap) < 1e-4 and influence_from_beyond(overlap - 16) > 0.99


def test_progress_reports_every_tile_of_a_grid():
    images = [(image * 127 % 256).astype(np.uint8) for image in random_frame(421, 437)]
    whole, tiled, tiles = in_tiles(images, 0.5, device="cpu")
    assert np.abs(whole.astype(int) - tiled).max() <= 1
    assert [(t.done, t.total) for t in tiles] == [(i + 1, len(tiles)) for i in range(len(tiles))]
    assert len({t.rows.start for t in tiles}) > 1 and len({t.columns.start for t in tiles}) > 1
    covered = np.zeros(whole.shape[:2], int)
    for tile in tiles:
        covered[tile.rows, tile.columns] += 1
        np.testing.assert_array_equal(tile.pixels, tiled[tile.rows, tile.columns])
    assert (covered == 1).all()


def test_tensors_in_tiles(device):
    images = [ng.asarray(image, device=device) for image in random_frame(5, 403)]
    whole, tiled, tiles = in_tiles(images, precision="fp32")
    assert len(tiles) > 1 and tiled.device == tiles[0].pixels.device == device
    np.testing.assert_allclose(tiled.numpy(), whole.numpy(), rtol=2e-5)


def test_a_tensor_too_large_for_one_kernel(device):
    unet, color = ng.UNet("rt_hdr", device), ng.asarray(random_frame(9, 20)[0], device=device)
    wanted = unet.denoise(color)
    unet._network.largest_operand = 1000
    result = unet.denoise(color)
    assert result.device == device
    np.testing.assert_array_equal(result.numpy(), wanted.numpy())


def test_tiles_fit_the_largest_buffer_of_the_device(device):
    network = ng.UNet("rt_hdr", device, "fp32")._network
    job = workspace.Job(12000, 12000, (), None, 0, 2**50)
    tiling = choose_tiling(*job[:2], 80, lambda s: workspace.bytes_needed(network, job, s) < 2**50)
    assert 0.2 < tiling.area * 64 / min(network.largest_operand, 4 * 2**31) <= 1


def test_measuring_agrees_with_recording(device):
    network = ng.UNet("rt_hdr", device, "fp32")._network
    x = ng.zeros((32, 48, 16), device=device)
    assert network.arena_bytes((32, 48)) == _core.record(lambda: network(x))[0].arena_bytes > 0


@pytest.mark.parametrize("room", [400, 0])
def test_a_device_that_is_short_of_memory(room, monkeypatch):
    color, tiles, allocate = random_frame(16, 900)[0], [], _core.allocate
    wanted = ng.UNet("rt_hdr", "cpu").denoise(color)

    def scarce(device, dtype, shape):
        if shape[1] > room:
            raise ng.OutOfMemoryError("no room")
        return allocate(device, dtype, shape)

    monkeypatch.setattr(_core, "allocate", scarce)
    unet = ng.UNet("rt_hdr", "cpu")
    if room:
        np.testing.assert_allclose(unet.denoise(color, progress=tiles.append), wanted, rtol=2e-5)
        assert len(tiles) > 2
    else:
        with pytest.raises(ng.OutOfMemoryError, match="no room"):
            unet.denoise(color)


EIGHT_K = """
import sys
import numpy as np
import nanogpt as ng

def megabytes(field):
    lines = open("/proc/self/status").read().splitlines()
    return int(next(line for line in lines if line.startswith(field)).split()[1]) / 1024

color, albedo, normal = (np.full((4320, 7680, 3), value, "u1") for value in (90, 200, 128))
before = megabytes("VmRSS")
result = ng.UNet(sys.argv[1], "cpu").denoise(color, albedo, normal, max_memory_mb=512)
print(megabytes("VmHWM") - before - result.nbytes / 2**20)
assert np.ptp(result[200:-200:16, 200:-200:16], axis=(0, 1)).max() <= 1
ng.UNet(sys.argv[1], "cpu").denoise(color[:1, :1], albedo[:1, :1], normal[:1, :1])
assert "libvulkan" not in open("/proc/self/maps").read(), "the CPU needs no Vulkan"
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_an_8k_frame_stays_within_its_limit(tmp_path):
    (tmp_path / "narrow.tza").write_bytes(tza_bytes(random_network(3)))
    command = [sys.executable, "-c", EIGHT_K, tmp_path / "narrow.tza"]
    assert 200 < float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout) <= 512


def test_stopping_between_tiles(device):
    unet, color = ng.UNet("rt_hdr", device, "fp32"), random_frame(3, 700)[0]
    options = {"max_memory_mb": 3}
    wanted, cancel, tiles = unet.denoise(color, **options), threading.Event(), []

    def stop(tile):
        tiles.append(tile)
        cancel.set()

    with pytest.raises(ng.CancelledError):
        unet.denoise(color, progress=stop, cancel=cancel, **options)
    assert len(tiles) == 1 < tiles[0].total
    with pytest.raises(ng.CancelledError):
        unet.denoise(color, progress=stop, cancel=cancel)
    assert len(tiles) == 1
    with pytest.raises(ZeroDivisionError):
        unet.denoise(color, progress=lambda tile: 1 / 0, **options)
    np.testing.assert_array_equal(unet.denoise(color, **options), wanted)


def test_ctrl_c():
    unet, color = ng.UNet("rt_hdr", "cpu"), random_frame(300, 300)[0]
    wanted = unet.denoise(color)
    timer = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            for _ in range(10_000):
                unet.denoise(color)
    finally:
        signal.signal(signal.SIGINT, previous)
    np.testing.assert_array_equal(unet.denoise(color), wanted)


def test_threads_share_a_network(device):
    unet = ng.UNet("rt_hdr_alb_nrm", device, "fp32")
    frames = [random_frame(20 + i % 2, 30, seed=i) for i in range(12)]
    wanted = [unet.denoise(*frame) for frame in frames]
    with ThreadPoolExecutor(4) as pool:
        assert all(
            map(np.array_equal, pool.map(lambda f: unet.denoise(*f), frames), wanted, strict=True)
        )


def test_later_frames_load_and_record_nothing(device, monkeypatch):
    frames = [random_frame(10, 20, seed) for seed in range(2)]
    first = ng.denoise(*frames[0], device=device, precision="fp32")
    kept = first.copy()
    for name in "unet_load", "record", "measure", "allocate":
        monkeypatch.delattr(_core, name)
    assert not np.array_equal(ng.denoise(*frames[1], device=device, precision="fp32"), kept)
    np.testing.assert_array_equal(ng.denoise(*frames[0], device=device, precision="fp32"), kept)
    np.testing.assert_array_equal(first, kept)


def test_idle_memory_is_bounded_and_goes_with_its_network():
    unet = ng.UNet("rt_hdr", "cpu")
    for width in range(1, 10):
        unet.denoise(np.ones((1, width)))
    assert [job.width for job in unet._network.idle] == [6, 7, 8, 9]
    unet.denoise(np.ones((100, 1000)), max_memory_mb=8)
    assert sum(space.bytes for space in unet._network.idle.values()) <= 8 * 2**20
    spaces = weakref.WeakSet(unet._network.idle.values())
    del unet
    assert not spaces
