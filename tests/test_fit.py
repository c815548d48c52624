"""Training a denoiser, and saving it."""

import numpy as np
import pytest
from faulty_system import on_faulty_system_fixture  # noqa: F401
from numpy.testing import assert_allclose, assert_array_equal
from scenes import psnr, striped_pairs
from unet_formulas import exposure, network_formula, random_network, seen, tza_bytes

import nanogpt as ng
from nanogpt.denoising import clear_cache, fitting, layers, tza
from nanogpt.device import open_device

pytestmark = pytest.mark.one_tier

QUICK = {"batch_size": 2, "patch_size": 32, "progress": False}
NARROW = "8 8, 8, 8, 8, 8 8, 8 8, 8 8, 8 8, 8 8 3"
PAIRS = striped_pairs([(40, 56), (9, 70), (33, 20)])
NOISY, CLEAN = PAIRS[0][0][0], PAIRS[0][1]


def narrow(images=1, device="cpu", precision="fp32"):
    return ng.UNet(tza_bytes(random_network(images)), device, precision)


def intel_result(weights, images, hdr):
    pyoidn, capi = pytest.importorskip("pyoidn"), pytest.importorskip("pyoidn.capi")
    missing = "void oidnSetSharedFilterData(OIDNFilter, const char *, void *, size_t);"
    capi.oidn_ffi.cdef(missing, override=True)  # pyoidn has no way to give weights
    result = np.empty_like(images[0])
    roles = {**dict(zip(("COLOR", "ALBEDO", "NORMAL"), images, strict=False)), "OUTPUT": result}
    with pyoidn.Device(pyoidn.OIDN_DEVICE_TYPE_CPU) as device:
        device.commit()
        denoiser = pyoidn.Filter(device, pyoidn.OIDN_FILTER_TYPE_RT)
        for role, image in roles.items():
            slot = getattr(pyoidn, f"OIDN_IMAGE_{role}")
            denoiser.set_image(slot, image, pyoidn.OIDN_FORMAT_FLOAT3)
        denoiser.set_bool("hdr", hdr)
        data = capi.oidn_ffi.from_buffer(weights)
        capi.oidn_Capi.oidnSetSharedFilterData(denoiser._filter, b"weights", data, len(weights))
        denoiser.commit()
        denoiser.execute()
        denoiser.release()
        assert not device.get_error()
    return result


@pytest.fixture
def official(shared, monkeypatch):
    monkeypatch.setenv("NANOGPT_OIDN_WEIGHTS", str(shared / "oidn-weights"))
    yield
    clear_cache()


@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-5), ("f2", 3e-3)])
@pytest.mark.parametrize(("images", "large", "width"), [(1, False, 8), (3, True, 11)])
def test_the_trained_network_is_the_one_that_denoises(images, large, width, dtype, tolerance):
    tensors = random_network(images, large, width)
    arrays = layers.arrays_in(tza_bytes(tensors), large)
    parameters = {name: ng.asarray(a, device="cpu") for name, a in arrays.items()}
    x = np.random.default_rng(0).random((32, 48, 3 * images)).astype(dtype)
    result = layers.forward(parameters, large, ng.asarray(x.transpose(2, 0, 1)[None], device="cpu"))
    result = np.maximum(result.numpy()[0].transpose(1, 2, 0), 0)
    assert_allclose(result, network_formula(tensors, x), atol=tolerance)


def test_random_networks_have_the_official_sizes():
    for size, count in ("small", 320_035), ("base", 919_811), ("large", 3_848_387):
        arrays = layers.random_arrays(size, 3, np.random.default_rng(0))
        assert sum(a.size for a in arrays.values()) == count


def test_a_fresh_network_learns():
    unet, held_out = ng.UNet.random("small", device="cpu"), striped_pairs([(64, 64)] * 4, seed=1)
    before = psnr(unet, held_out)
    losses = unet.fit(striped_pairs([(64, 64)] * 24), 150, **QUICK)
    assert losses.shape == (150,)
    assert repr(unet) == "UNet(..., device='cpu', precision='fp32')"
    assert psnr(unet, held_out) > before + 1


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_devices_train_alike(device, precision, monkeypatch):
    if precision == "fp16" and not open_device(device).half_activations:
        pytest.skip("the tier has only float32 activations")
    monkeypatch.setitem(layers.WIDTHS, "small", NARROW)
    unet = ng.UNet.random("small", device=device, precision=precision)
    reference = ng.UNet.random("small", device="cpu")
    pairs = [(ng.asarray(NOISY[:16, :16], device=device), CLEAN[:16, :16] / 2)]
    options = {"batch_size": 8, "progress": False}
    losses = unet.fit(pairs, 5, **options)
    assert losses[-1] < 0.8 * losses[0]
    assert_allclose(losses, reference.fit(pairs, 5, **options), rtol=0.02)
    assert_allclose(unet.denoise(NOISY), reference.denoise(NOISY), rtol=0.05, atol=0.005)


def test_fine_tuning_removes_stripes(official):
    held_out = striped_pairs([(96, 96)] * 4, seed=1)
    cached = ng.denoise(NOISY, quality="fast", device="cpu")
    unet = ng.UNet("rt_hdr_small", "cpu")
    before = psnr(unet, held_out)
    unet.fit(striped_pairs([(64, 64)] * 24), 100, **QUICK)
    assert psnr(unet, held_out) >= before + 1
    assert unet.name is None
    assert_array_equal(ng.denoise(NOISY, quality="fast", device="cpu"), cached)


def test_official_weights_are_saved_as_they_came(official, tmp_path):
    unet = ng.UNet("rt_ldr_small", "cpu")
    unet.save(tmp_path / "same.tza")
    again = ng.UNet(tmp_path / "same.tza", "cpu")
    assert again.name == "rt_ldr_small"
    assert_array_equal(again.denoise(NOISY), unet.denoise(NOISY))


@pytest.mark.parametrize(
    ("size", "images", "hdr"), [("small", 1, False), ("base", 2, True), ("large", 3, True)]
)
def test_intel_loads_what_we_save(size, images, hdr, tmp_path):
    pairs = striped_pairs([(40, 56)], images=images)
    unet = ng.UNet.random(size, albedo=images > 1, normal=images > 2, device="cpu")
    noisy = pairs[0][0]
    untrained = unet.denoise(*noisy, hdr=hdr)
    unet.fit(pairs, 3, hdr=hdr, learning_rate=1e-4, **QUICK)
    unet.save(tmp_path / "mine.tza")
    ours = unet.denoise(*noisy)
    assert np.abs(ours - untrained).max() > 0.01
    assert_array_equal(ng.UNet(tmp_path / "mine.tza", "cpu").denoise(*noisy), ours)
    assert (
        np.abs(intel_result((tmp_path / "mine.tza").read_bytes(), noisy, hdr) - ours).max() < 2e-4
    )


@pytest.mark.parametrize(
    ("flags", "curve"),
    [
        ({}, "pu"),
        ({"input_scale": 3}, "pu"),
        ({"hdr": False}, "srgb"),
        ({"srgb": True}, "none"),
        ({"lightmap": "hdr"}, "log"),
        ({"lightmap": "directional"}, "signed"),
    ],
)
def test_the_loss_is_that_of_denoise(flags, curve, monkeypatch):
    monkeypatch.setattr("nanogpt.denoising.patches.CUT_SHORT", 0)
    noisy, clean = NOISY[:21, :27].copy(), CLEAN[:21, :27].copy()
    noisy[3, 4], clean[5:9], clean[12, :, 1] = (np.nan, np.inf, -np.inf), np.nan, np.inf
    scale = flags.get("input_scale", exposure(noisy) if curve in ("pu", "log") else 1)
    result = network_formula(random_network(1), seen(noisy, curve, scale))
    errors = (result - seen(clean, curve, scale))[np.isfinite(clean)]
    for loss, expected in ("absolute", np.abs(errors)), ("squared", errors**2):
        unet = narrow()
        losses = unet.fit([(noisy, clean)], 1, loss=loss, flip=False, **QUICK, **flags)
        assert_allclose(losses, expected.mean(), rtol=3e-3)

    for remembering in unet, ng.UNet(unet._network.file, "cpu"):
        unsaid = {key: flags[key] for key in flags.keys() & {"srgb", "input_scale"}}
        assert_array_equal(remembering.denoise(NOISY, **unsaid), unet.denoise(NOISY, **flags))
        with pytest.raises(ValueError, match="trained like rt"):
            remembering.denoise(NOISY, lightmap="directional" if curve == "log" else "hdr")


def test_the_seed_decides():
    runs = [narrow().fit(PAIRS, 3, seed=seed, **QUICK).tolist() for seed in (1, 1, 2)]
    assert runs[0] == runs[1] != runs[2]


def test_ctrl_c_and_errors_keep_the_finished_steps():
    flat, whole = ng.Schedule(0, 0), narrow()
    whole.fit(PAIRS, 4, schedule=flat, **QUICK)
    for error in KeyboardInterrupt, RuntimeError:

        def failing(step, steps, error=error):
            if step == 4:
                raise error
            return 1

        unet = narrow()
        with pytest.raises(error):
            unet.fit(PAIRS, 100, schedule=failing, **QUICK)
        assert_array_equal(unet.denoise(NOISY), whole.denoise(NOISY))


@pytest.mark.parametrize("rate", [10, 1e30])
def test_divergence_keeps_the_last_sound_weights(rate, monkeypatch):
    monkeypatch.setattr(fitting, "CHECK_STEPS", 3)
    unet, sound = (ng.UNet.random("small", device="cpu") for _ in range(2))
    before = unet.denoise(NOISY)
    with pytest.raises(ng.DivergedError, match="those that it had; try a learning_rate below"):
        unet.fit(PAIRS, 2, learning_rate=rate, **QUICK)
    assert_array_equal(unet.denoise(NOISY), before)

    sound.fit(PAIRS, 6, learning_rate=1, schedule=lambda *_: 1e-4, **QUICK)
    with pytest.raises(ng.DivergedError, match=r"by step 18 .* those of step 6"):
        unet.fit(PAIRS, 99, learning_rate=1, schedule=lambda i, _: rate if i > 6 else 1e-4, **QUICK)
    assert_array_equal(unet.denoise(NOISY), sound.denoise(NOISY))


def lose_the_device(system, device):
    def losing(step, steps):
        if step == 2:
            system.break_command("vkQueueSubmit", -4)
        return 1

    fitting.CHECK_STEPS, layers.WIDTHS["small"] = 1, NARROW
    unet, whole = (ng.UNet.random("small", device=d, precision="fp32") for d in (device, "cpu"))
    pairs, before = [(NOISY[:16, :16], CLEAN[:16, :16] / 2)], whole.denoise(NOISY)
    with pytest.warns(match="moved to the CPU"), pytest.raises(ng.DeviceError, match="was lost"):
        unet.fit(pairs, 9, schedule=losing, progress=False)
    whole.fit(pairs, 2, schedule=lambda *_: 1, progress=False)
    kept, expected = unet.denoise(NOISY), whole.denoise(NOISY)
    assert np.abs(kept - expected).mean() < 0.05 * np.abs(before - expected).mean()


def test_training_outlives_its_device(on_faulty_system, device):
    if device == "cpu":
        pytest.skip("for Vulkan devices")
    on_faulty_system(lose_the_device, device)


def test_progress_and_no_grad(capsys):
    with ng.no_grad():
        losses = narrow().fit(PAIRS, 2, patch_size=16)
    shown = capsys.readouterr()
    assert "2/2" in shown.err and f"loss {losses[-1]:.3g}" in shown.err and not shown.out


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "mine.tza").write_bytes(b"old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match=r"mine\.tza"):
        narrow().save(tmp_path / "mine.tza")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_float32_weights_are_saved_in_float16(tmp_path):
    arrays = {name: a.astype("f4") for name, a in random_network(1).items()}
    ng.UNet(tza_bytes(arrays), "cpu").save(tmp_path / "half.tza")
    assert (tmp_path / "half.tza").read_bytes() == tza.encode(arrays, None)
    arrays["enc_conv2.bias"][0] = 1e5
    with pytest.raises(ValueError, match=r"enc_conv2\.bias reaches 100000"):
        ng.UNet(tza_bytes(arrays), "cpu").save(tmp_path / "half.tza")


def test_a_note_that_does_not_fit_is_ignored():
    plain = narrow().denoise(NOISY)
    for note in "rt_ldr_alb", "rt_future":
        assert_array_equal(
            ng.UNet(tza.encode(random_network(1), note), "cpu").denoise(NOISY), plain
        )
