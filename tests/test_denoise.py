"""Every mode and form of image, with random weights, against the float64 formulas."""

import itertools

import numpy as np
import pytest
from unet_fixtures import random_frame, stand_in, stand_ins_fixture  # noqa: F401
from unet_formulas import CURVES, exposure, network_formula, seen

import nanogpt as ng
from nanogpt.device import open_device

pytestmark = pytest.mark.usefixtures("stand_ins")
ROLES = "color", "albedo", "normal"


@pytest.fixture
def denoise(device):
    return lambda *images, **options: ng.denoise(
        *images, **{"device": device, "precision": "fp32"} | options
    )


def check(result, weights, curve, scale, main, *others, tolerance=2e-5):
    """Compares as the network sees it, so that no formula is needed for the way back."""
    inputs = [seen(main, curve, scale), *map(seen, others, ("none", "signed"), strict=False)]
    wanted = network_formula(stand_in(weights), *inputs)
    wanted = wanted if curve in ("pu", "log") else np.minimum(wanted, 1)
    assert result.shape == main.shape
    assert np.abs(CURVES[curve](result.astype(float) * scale) - wanted).max() <= tolerance


MODES = [  # the images, the flags, the weights and the curve
    ("color", {}, "rt_hdr", "pu"),
    ("color albedo", {"quality": "fast"}, "rt_hdr_alb_small", "pu"),
    ("color albedo", {"clean_aux": True, "input_scale": 0.3}, "rt_hdr_alb", "pu"),
    ("color albedo normal", {"srgb": False}, "rt_hdr_alb_nrm", "pu"),
    ("color albedo normal", {"clean_aux": True}, "rt_hdr_calb_cnrm_large", "pu"),
    ("color albedo normal", {"clean_aux": True, "quality": "balanced"}, "rt_hdr_calb_cnrm", "pu"),
    ("color", {"hdr": False, "input_scale": 2}, "rt_ldr", "srgb"),
    ("color albedo normal", {"srgb": True, "clean_aux": True}, "rt_ldr_calb_cnrm", "none"),
    ("albedo", {}, "rt_alb_large", "srgb"),
    ("albedo", {"srgb": True, "quality": "fast"}, "rt_alb", "none"),
    ("normal", {"quality": "balanced"}, "rt_nrm", "signed"),
    ("color", {"lightmap": "hdr"}, "rtlightmap_hdr", "log"),
    ("color", {"lightmap": "directional", "input_scale": 0.5}, "rtlightmap_dir", "signed"),
]


@pytest.mark.parametrize(("roles", "flags", "weights", "curve"), MODES, ids=[m[2] for m in MODES])
def test_mode(roles, flags, weights, curve, denoise):
    frame = dict(zip(ROLES, random_frame(19, 35), strict=True))
    images = {role: frame[role] for role in roles.split()}
    for i, image in enumerate(images.values()):
        image[3 + i, :6, i] = [np.nan, np.inf, -np.inf, -2, 1.5, -0.0]
    scale = flags.get("input_scale", exposure(frame["color"]) if curve in ("pu", "log") else 1)
    check(denoise(**images, **flags), weights, curve, scale, *images.values())


@pytest.mark.parametrize("size", [(1, 1), (15, 17), (16, 16), (4000, 3), (3, 4000)], ids=str)
def test_size(size, denoise):
    images = random_frame(*size)
    check(denoise(*images), "rt_hdr_alb_nrm", "pu", exposure(images[0]), *images)


def test_fp16(denoise, device):
    able, images = open_device(device), random_frame(20, 33)
    assert ng.UNet("rt_hdr", device).precision == ("fp16" if able.fast_f16 else "fp32")
    assert (ng.UNet("rt_hdr", device, "fp16").precision == "fp16") == able.half_activations
    result = denoise(*images, precision="fp16")
    check(result, "rt_hdr_alb_nrm", "pu", exposure(images[0]), *images, tolerance=2e-3)


@pytest.mark.parametrize("brightness", [0, 1e-7, 1e30])
def test_exposure_at_the_extremes(brightness, denoise):
    color = random_frame(40, 50)[0] * np.float32(brightness)
    color[:20, :17] = 0
    check(denoise(color), "rt_hdr", "pu", exposure(color), color)


def test_overflowed_pixels_count_as_missing(denoise):
    color = random_frame(20, 20)[0]
    results = []
    for value, scale in itertools.product([np.nan, np.inf, 3e38], [None, 1]):
        color[4:6, 4:6] = value
        results.append(denoise(color, input_scale=scale))
        assert np.isfinite(results[-1]).all() and results[-1].any()
    np.testing.assert_array_equal(results[0], results[2])
    np.testing.assert_array_equal(results[1], results[3])
    np.testing.assert_array_equal(results[1], results[5])


def stored(values, dtype):
    if np.dtype(dtype).kind == "f":
        return values.astype(dtype)
    return np.round(values * np.iinfo(dtype).max).astype(dtype)


def as_floats(image):
    return (image / (np.iinfo(image.dtype).max if image.dtype.kind == "u" else 1)).astype("f4")


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "u1", "u2", ">u2"])
def test_formats_and_channels(dtype, channels, denoise):
    """Integer images are sRGB without a flag; grey is the mean of three; alpha keeps its bits."""
    image = stored(np.random.default_rng(0).random((7, 9, channels)), dtype)
    colors = 1 if channels < 3 else 3
    rgb = np.broadcast_to(as_floats(image[..., :colors]), (7, 9, 3))
    wanted = network_formula(stand_in("rt_ldr"), rgb)
    wanted = np.minimum(wanted.mean(2, keepdims=True) if colors == 1 else wanted, 1)
    result = denoise(image, srgb=image.dtype.kind == "f" or None)
    assert (result.shape, result.dtype) == (image.shape, image.dtype)
    rounding = {"u1": 0.5 / 255, "u2": 0.5 / 65535, "f2": 2**-12}.get(dtype[-2:], 0)
    assert np.abs(as_floats(result[..., :colors]) - wanted).max() <= rounding + 2e-5
    np.testing.assert_array_equal(result[..., colors:], image[..., colors:])


def test_a_plain_grey_image_and_an_empty_one(denoise):
    color, albedo, _ = random_frame(9, 11)
    result = denoise(color[..., 0], albedo[..., 0])
    assert result.shape == (9, 11)
    wanted = denoise(color[..., [0, 0, 0]], albedo[..., [0, 0, 0]]).mean(2)
    np.testing.assert_allclose(result, wanted, rtol=1e-5)
    assert denoise(color[:0]).shape == (0, 11, 3)


def test_float16_results_stay_finite(denoise):
    result = denoise(np.ones((5, 5, 3), "f2"), input_scale=1e-9)
    np.testing.assert_array_equal(result, 65504)


def unaligned(a):
    out = np.zeros(a.nbytes + 1, "u1")[1:].view(a.dtype).reshape(a.shape)
    out[...] = a
    return out


LAYOUTS = {
    "flipped": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "bgr": lambda a: a[..., ::-1].copy()[..., ::-1],
    "planar": lambda a: a.transpose(2, 0, 1).copy().transpose(1, 2, 0),
    "columns": np.asfortranarray,
    "rgb of rgba": lambda a: np.dstack([a, a[..., :1]])[..., :3],
    "crop": lambda a: np.pad(a, [(3, 4), (5, 30), (0, 0)])[3:-4, 5:-30],
    "unaligned": unaligned,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_strides_and_read_only_arrays(layout, denoise):
    color, albedo, normal = random_frame(13, 21)
    dense = color, stored(albedo, "u1"), normal.astype("f2")
    images = [LAYOUTS[layout](image) for image in dense]
    for image in images:
        image.flags.writeable = False
    result = denoise(*images)
    np.testing.assert_array_equal(result, denoise(*dense))
    assert result.flags.writeable and result.flags.c_contiguous
    assert all(map(np.array_equal, images, dense, strict=True))


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_integer_normals_are_decoded(dtype, denoise):
    color, albedo, normal = random_frame(13, 21)
    encoded = stored(normal / 2 + 0.5, dtype)
    decoded = as_floats(encoded) * 2 - 1
    wanted = denoise(color, albedo, decoded)
    np.testing.assert_allclose(denoise(color, albedo, encoded), wanted, rtol=1e-4)
    wanted = denoise(normal=decoded, quality="fast") / 2 + 0.5
    assert np.abs(as_floats(denoise(normal=encoded, quality="fast")) - wanted).max() < 0.51 / 255


@pytest.mark.parametrize("scene", ["varied", "flat", "black background", "mostly sky"])
def test_float_normals_left_in_0_to_1(scene, denoise):
    color, albedo, normal = random_frame(20, 36)
    if scene == "flat":
        normal[:] = 0, 0, 1
    if scene == "mostly sky":
        normal[1:] = 0
    encoded = normal / 2 + 0.5
    if scene == "black background":
        encoded[2:] = 0
    wanted = denoise(color, albedo, encoded * 2 - 1)
    with pytest.warns(ng.EncodedNormalWarning, match="encoded_normal=True"):
        np.testing.assert_allclose(denoise(color, albedo, encoded), wanted, rtol=1e-4)
    told = denoise(color, albedo, encoded, encoded_normal=True)
    np.testing.assert_allclose(told, wanted, rtol=1e-4)
    as_given = denoise(color, albedo, encoded, encoded_normal=False)
    check(as_given, "rt_hdr_alb_nrm", "pu", exposure(color), color, albedo, encoded)


@pytest.mark.parametrize("scene", ["facing", "octant", "empty"])
def test_signed_normals_with_no_negative_part(scene, denoise):
    color, albedo, normal = random_frame(20, 36)
    normal[:] = {"facing": (0, 0, 1), "octant": np.abs(normal), "empty": 0}[scene]
    wanted = denoise(color, albedo, normal, encoded_normal=False)
    np.testing.assert_array_equal(denoise(color, albedo, normal), wanted)


def test_denoised_alpha(denoise):
    color, alpha, _ = random_frame(13, 21)
    result = denoise(np.dstack([color, alpha[..., 0]]), denoise_alpha=True)
    np.testing.assert_array_equal(result[..., :3], denoise(color, denoise_alpha=True))
    wanted = 1 - denoise(albedo=1 - alpha[..., 0], quality="balanced")
    np.testing.assert_allclose(result[..., 3], wanted, atol=2e-6)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_prefiltering_in_one_call(count, denoise):
    color, albedo, normal = random_frame(19, 21)
    clean = [denoise(albedo=albedo, quality="fast"), denoise(normal=normal, quality="fast")]
    options = {"quality": "fast", "encoded_normal": False}
    wanted = denoise(color, *clean[: count - 1], clean_aux=True, **options)
    result = denoise(*[color, albedo, normal][:count], prefilter=True, **options)
    np.testing.assert_array_equal(result, wanted)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_tensors_in_and_out(dtype, denoise, device):
    if dtype != "float32" and not open_device(device).half_storage:
        pytest.skip("the tier has only float32")
    color, albedo, normal = random_frame(15, 23)
    images = np.dstack([color, albedo[..., :1]]), albedo, normal
    tensors = [ng.asarray(image, dtype=dtype, device=device)[1:, :1:-1] for image in images]
    result = denoise(*tensors, device=None)
    assert isinstance(result, ng.Tensor)
    assert (result.device, result.shape, result.dtype) == (device, (14, 21, 4), tensors[0].dtype)
    wanted = denoise(*(t.numpy().astype("f4") for t in map(ng.Tensor.copy, tensors)))
    later = denoise(tensors[0] * 2, *tensors[1:])
    np.testing.assert_array_equal(result.numpy(), ng.asarray(wanted, dtype=dtype, device="cpu"))
    assert not np.array_equal(later, result)
    assert denoise(tensors[0][..., 0]).shape == (14, 21)


def test_each_tensor_frame_has_its_normals_checked(denoise, device):
    color, albedo, normal = (ng.asarray(image, device=device) for image in random_frame(11, 12))
    with pytest.warns(ng.EncodedNormalWarning):
        first = denoise(color, albedo, normal / 2 + 0.5).numpy()
    for given in normal, normal / 2 + 0.5:
        np.testing.assert_allclose(denoise(color, albedo, given).numpy(), first, rtol=1e-4)


RGB = np.zeros((4, 5, 3), np.float32)
BYTES = RGB.astype(np.uint8)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"color": None}, ValueError, "no image"),
        ({"albedo": RGB[1:]}, ValueError, r"differ in size: color has shape \(4, 5, 3\), albedo"),
        ({"normal": RGB}, ValueError, "normal needs albedo"),
        ({"color": None, "albedo": RGB, "normal": RGB}, ValueError, "one at a time"),
        ({"color": None, "albedo": RGB, "hdr": True}, ValueError, "albedo is not hdr"),
        ({"color": None, "normal": RGB, "srgb": True}, ValueError, "neither hdr nor srgb"),
        ({"color": None, "normal": BYTES, "encoded_normal": False}, ValueError, "integer normals"),
        ({"albedo": RGB, "normal": RGB[..., 0]}, ValueError, r"normal must have shape .* \(4, 5\)"),
        ({"color": RGB.transpose(2, 0, 1)}, ValueError, "channels to the last axis"),
        ({"color": RGB[None]}, ValueError, r"not \(1, 4, 5, 3\)"),
        ({"color": RGB.astype("i4")}, TypeError, "uint16, not of int32"),
        ({"color": "noisy.png"}, TypeError, "color must be an array"),
        ({"hdr": True, "srgb": True}, ValueError, "both hdr and srgb"),
        ({"hdr": "yes"}, TypeError, "hdr must be True, False or None"),
        ({"quality": "best"}, ValueError, "fast, balanced, high, not 'best'"),
        ({"lightmap": True}, ValueError, "'hdr' or 'directional', not True"),
        ({"lightmap": "hdr", "albedo": RGB}, ValueError, "color alone"),
        ({"lightmap": "directional", "hdr": True}, ValueError, "does not go with hdr"),
        ({"input_scale": 0}, ValueError, "input_scale must be in"),
        ({"input_scale": float("nan")}, ValueError, "input_scale must be in"),
        ({"max_memory_mb": -1}, ValueError, "max_memory_mb must be in"),
        ({"max_memory_mb": 0.001}, ValueError, "smallest tile of this frame needs 1"),
        ({"precision": "bf16"}, ValueError, "auto, fp32 or fp16, not 'bf16'"),
        ({"progress": True}, TypeError, "progress must be a function"),
        ({"cancel": True}, TypeError, "cancel must be a threading.Event"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        ng.denoise(**{"color": RGB, "device": "cpu"} | arguments)


def test_a_tensor_on_another_device(device):
    if device == "cpu":
        pytest.skip("it needs two devices")
    with pytest.raises(ValueError, match=f"on cpu and the UNet on {device}"):
        ng.UNet("rt_hdr", device).denoise(ng.asarray(RGB, device="cpu"))
