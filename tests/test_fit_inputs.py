"""The forms that `UNet.fit` takes its pairs in, the patches that it cuts, and what it refuses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scenes import striped_pairs
from unet_formulas import exposure, random_network, seen, tza_bytes

import nanogpt as ng
from nanogpt.denoising.modes import Flags, Purpose
from nanogpt.denoising.pairs import UNKNOWN, Reading, read_pairs
from nanogpt.denoising.patches import Patches
from nanogpt.image_files import Image, write_image

[((COLOR, ALBEDO, NORMAL), CLEAN)] = striped_pairs([(150, 24)], images=3)
BYTES = (np.minimum(COLOR, 1) * 255).astype(np.uint8)


def example(noisy, clean, images=1, hdr=None):
    reading = Reading(Flags(hdr, None, None), None, None)
    return read_pairs(iter([(noisy, clean)]), Purpose(images, None, None), reading)[0][0]


def test_an_example_is_what_the_network_sees():
    scale = exposure(COLOR)
    parts = seen(COLOR, "pu", scale), ALBEDO, seen(NORMAL, "signed"), seen(CLEAN, "pu", scale)
    assert_allclose(example((COLOR, ALBEDO, NORMAL), CLEAN, 3), np.dstack(parts), atol=3e-4)


def test_all_forms_give_the_same_example(tmp_path):
    import OpenEXR

    images = {"color": COLOR, "albedo": ALBEDO, "normal": NORMAL, "clean": CLEAN}
    paths = [tmp_path / f"{role}.{'pfm' if role == 'albedo' else 'exr'}" for role in images]
    for path, image in zip(paths, images.values(), strict=True):
        write_image(path, Image(image, gamma=1))
    layers = {"RGB": COLOR, "albedo": ALBEDO, "normal": NORMAL}
    OpenEXR.File({}, layers).write(str(tmp_path / "all.exr"))
    with_alpha = np.dstack([CLEAN, np.full(CLEAN.shape[:2], np.nan)])
    expected = example((COLOR, ALBEDO, NORMAL), CLEAN, 3)
    for noisy, clean in [
        ([COLOR.astype(">f8"), np.asfortranarray(ALBEDO), NORMAL], with_alpha),
        ({"normal": NORMAL, "color": COLOR, "albedo": paths[1]}, CLEAN.tolist()),
        ([ng.asarray(x, device="cpu") for x in (COLOR, ALBEDO, NORMAL)], str(paths[3])),
        (paths[:3], paths[3]),
        (tmp_path / "all.exr", paths[3]),
    ]:
        assert_allclose(example(noisy, clean, 3), expected, atol=5e-4)
    assert_array_equal(example(tmp_path / "all.exr", CLEAN), example((COLOR, None, None), CLEAN))
    with pytest.warns(ng.EncodedNormalWarning):
        assert_allclose(example((COLOR, ALBEDO, NORMAL / 2 + 0.5), CLEAN, 3), expected, atol=5e-4)


def test_low_range_images_each_get_their_own_curve(tmp_path):
    write_image(tmp_path / "srgb.png", Image(BYTES))
    assert_allclose(example(tmp_path / "srgb.png", BYTES), np.dstack([BYTES] * 2) / 255, atol=3e-4)
    mixed = np.dstack([seen(COLOR, "srgb"), BYTES[..., [0, 0, 0]] / 255])
    assert_allclose(example(COLOR, BYTES[..., 0], hdr=False), mixed, atol=3e-4)
    lone = np.dstack([seen(NORMAL, "signed")] * 2)
    assert_allclose(example({"normal": NORMAL}, NORMAL), lone, atol=3e-4)


def test_only_lost_values_are_unknown():
    clean = CLEAN.copy()
    clean[0, :3], clean[1, :3] = [np.nan, -np.inf, 3e38], [0, -1, 1e-30]
    expected = np.zeros(clean.shape, bool)
    expected[0, :3] = True
    assert_array_equal(example(COLOR, clean)[..., 3:] == UNKNOWN, expected)


@pytest.mark.parametrize("flip", [False, True])
def test_patches_are_crops_with_padding(flip):
    ramps = np.dstack([*np.mgrid[1:41, 1:11]] * 3).astype(np.float16)
    batch = Patches([ramps], 32, flip, 0).draw(200)
    assert batch.shape == (200, 32, 16, 6)
    directions, rows_seen = set(), set()
    for patch in batch:
        inside = patch[..., 0] > 0
        crop = patch[: inside[:, 0].sum(), : inside[0].sum()]
        assert (patch[~inside] == [0, 0, 0, *[UNKNOWN] * 3]).all() and crop.all()
        assert_array_equal(crop, ramps[crop[..., 0].astype(int) - 1, crop[..., 1].astype(int) - 1])
        directions |= {*np.diff(crop[:, 0, 0]), *np.diff(crop[0, :, 1])}
        rows_seen |= {*crop[:, 0, 0]}
    assert directions == ({-1, 1} if flip else {1}) and len(rows_seen) == 40


GOOD = [(COLOR, CLEAN)]


@pytest.mark.parametrize(
    ("pairs", "options", "error", "message"),
    [
        ([], {}, ValueError, "pairs is empty"),
        ("folder", {}, TypeError, "a list of .* not a str"),
        ((COLOR, CLEAN), {}, TypeError, r"pair 0: .* like \[\(noisy, clean\)"),
        (("a.exr", "b.exr"), {}, TypeError, "pair 0: it is a str"),
        ([(COLOR, ALBEDO, CLEAN)], {}, TypeError, "tuple of length 3"),
        ([(COLOR, None)], {}, TypeError, "clean must be one image"),
        ([({"colour": COLOR}, CLEAN)], {}, ValueError, "not 'colour'"),
        ([((COLOR,) * 4, CLEAN)], {}, ValueError, "noisy has 4 images"),
        ([((COLOR, ALBEDO), CLEAN)], {}, ValueError, "take color alone"),
        ([*GOOD, (COLOR, CLEAN[1:])], {}, ValueError, r"pair 1: .*\(150, 24, 3\).*\(149, 24, 3\)"),
        ([(COLOR[:0], CLEAN[:0])], {}, ValueError, "no pixels"),
        ([(COLOR, CLEAN * np.nan)], {}, ValueError, "no finite values"),
        ([(COLOR, CLEAN.astype(int))], {}, TypeError, "not of int"),
        ([(COLOR, BYTES)], {}, ValueError, "clean one of uint8 is not"),
        ([*GOOD, (BYTES, BYTES)], {}, ValueError, "pair 1: .* needs rt_ldr"),
        ([(COLOR, "missing.exr")], {}, FileNotFoundError, "missing.exr"),
        (GOOD, {"steps": 0}, ValueError, "steps must be at least 1"),
        (GOOD, {"patch_size": 40}, ValueError, "multiple of 16, not 40"),
        (GOOD, {"learning_rate": np.nan}, ValueError, "learning_rate"),
        (GOOD, {"loss": "l1"}, ValueError, "absolute or squared, not 'l1'"),
        (GOOD, {"schedule": "cosine"}, TypeError, "ng.Schedule"),
    ],
)
def test_bad_input_changes_nothing(pairs, options, error, message):
    unet = ng.UNet(tza_bytes(random_network(1)), "cpu")
    network = unet._network
    with pytest.raises(error, match=message):
        unet.fit(pairs, **options)
    assert unet._network is network


def test_bad_random_networks():
    with pytest.raises(ValueError, match="small, base, large, not 'huge'"):
        ng.UNet.random("huge", device="cpu")
    with pytest.raises(ValueError, match="normal needs albedo"):
        ng.UNet.random(normal=True, device="cpu")
