"""The denoiser with the official weights, against the results of Intel's library."""

import json

import numpy as np
import pytest
from unet_formulas import CURVES, exposure

import nanogpt as ng
from nanogpt.denoising import clear_cache
from nanogpt.denoising.weights import SHA256
from nanogpt.device import open_device

CASES = [
    "hdr_1x1",
    "hdr_auto",
    "hdr_auto_alb",
    "hdr_auto_alb_nrm_odd",
    "hdr_auto_alb_nrm_small",
    "hdr_auto_clean_aux_balanced",
    "hdr_auto_clean_aux_large",
    "hdr_auto_dim_black_bins",
    "hdr_auto_nonfinite",
    "hdr_auto_small",
    "hdr_black",
    "hdr_scale",
    "hdr_scale_clean_aux_small",
    "ldr_1x1",
    "ldr_linear",
    "ldr_linear_clean_aux",
    "ldr_linear_scale_alb_small",
    "ldr_nonfinite",
    "ldr_srgb",
    "ldr_srgb_alb",
    "ldr_srgb_alb_nrm",
    "ldr_srgb_alb_nrm_small_odd",
    "ldr_srgb_clean_aux_small",
    "ldr_srgb_small",
    "lightmap_directional",
    "lightmap_hdr",
    "prefilter_albedo",
    "prefilter_albedo_large",
    "prefilter_normal",
    "prefilter_normal_large",
]


@pytest.fixture(autouse=True)
def official_weights(shared, monkeypatch):
    monkeypatch.setenv("NANOGPT_OIDN_WEIGHTS", str(shared / "oidn-weights"))
    yield
    clear_cache()


def load_case(shared, name):
    """The images, the other arguments of ng.denoise, the weights' file, and Intel's result."""
    with np.load(shared / "fixtures/oidn" / f"{name}.npz") as case:
        images = {k: case[k].astype("f4") for k in ("color", "albedo", "normal") if k in case}
        params, output = json.loads(str(case["params"])), case["output"]
    flags = {key: params[key] for key in ("hdr", "srgb", "clean_aux", "quality", "input_scale")}
    if params["filter"] == "RTLightmap":
        flags["lightmap"] = "directional" if params["directional"] else "hdr"
    return images, flags, shared / "oidn-weights" / params["weights"], output


def errors(ours, theirs, images, flags):
    """Differences after the scale, and for HDR the curve."""
    scale = flags["input_scale"] or (exposure(images["color"]) if flags["hdr"] else 1)
    curve = CURVES["log" if "lightmap" in flags else "pu"] if flags["hdr"] else CURVES["none"]
    return np.abs(curve(ours.astype(float) * scale) - curve(theirs.astype(float) * scale))


def psnr(differences):
    return -10 * np.log10(max(np.mean(differences**2), 1e-30))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", CASES)
@pytest.mark.one_tier
def test_case(name, precision, shared, device):
    if precision == "fp16" and not open_device(device).half_activations:
        pytest.skip("the tier has only float32 activations")
    images, flags, _, theirs = load_case(shared, name)
    ours = ng.denoise(**images, **flags, device=device, precision=precision)
    differences = errors(ours, theirs, images, flags)
    assert differences.max() <= 2e-4 if precision == "fp32" else psnr(differences) >= 60


@pytest.mark.parametrize("name", CASES)
def test_an_official_file_needs_no_flags(name, shared, tmp_path):
    images, flags, weights, theirs = load_case(shared, name)
    renamed = tmp_path / "weights.bin"
    renamed.write_bytes(weights.read_bytes())
    unet = ng.UNet(renamed, device="cpu")
    ours = unet.denoise(**images, srgb=flags["srgb"] or None, input_scale=flags["input_scale"])
    assert unet.name == weights.stem
    assert errors(ours, theirs, images, flags).max() <= 2e-4


def test_the_cases_use_all_official_weights(shared):
    assert {load_case(shared, name)[2].stem for name in CASES} == set(SHA256)


def test_infinite_pixels_do_not_spread(shared, device):
    images, flags, _, _ = load_case(shared, "hdr_scale_nonfinite")
    ours = ng.denoise(**images, **flags, device=device)
    color = images["color"]
    assert 0 <= ours.min() <= ours.max() < 2 * color[color < 1e30].max()
    assert 0.5 < np.median(ours) / np.median(color[np.isfinite(color)]) < 2
    images["color"] = np.where(color == np.inf, np.nan, color)
    np.testing.assert_array_equal(ours, ng.denoise(**images, **flags, device=device))


def test_the_example_images_with_no_flags(shared):
    image = pytest.importorskip("PIL.Image")
    noisy, albedo, normal, truth = (
        np.asarray(image.open(shared / "fixtures/oidn" / f"{name}.png"))
        for name in ("noisy", "albedo", "normal", "ground-truth")
    )
    clean = ng.denoise(noisy, albedo, normal, device="cpu")
    assert psnr(clean[..., :3] / 255 - truth[..., :3] / 255) >= 31.4


def test_denoised_alpha_is_nearer_the_truth(shared):
    images, _, _, _ = load_case(shared, "hdr_auto")
    truth = np.clip(np.linspace(-1, 2, 128), 0, 1) * np.ones((128, 1))
    noisy = np.random.default_rng(0).binomial(8, truth) / 8
    rgba = np.dstack([images["color"], noisy])
    alpha = ng.denoise(rgba, denoise_alpha=True, device="cpu")[..., 3]
    assert psnr(alpha - truth) > psnr(noisy - truth) + 10
    assert alpha[:, 110:].min() > 0.998 and alpha[:, :18].mean() < 0.01
