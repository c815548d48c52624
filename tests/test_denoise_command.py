"""nanogpt denoise, as a user runs it."""

import os
import threading
import weakref
from pathlib import Path

import numpy as np
import OpenEXR
import pytest
from image_files import (
    HEIGHT,
    WIDTH,
    box,
    directions,
    from_srgb,
    noise,
    pfm,
    planes,
    png,
    read_exr,
    write_exr,
    write_parts,
)
from numpy.testing import assert_allclose, assert_array_equal
from unet_formulas import random_network, tza_bytes

import nanogpt as ng
from nanogpt import cli
from nanogpt.denoising import clear_cache, weights
from nanogpt.image_files import read_image

COLOR, ALBEDO, NORMAL = noise(4, seed=1) * np.float32([5, 5, 5, 1]), noise(seed=2), directions(3)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command on a line of arguments and any more, and gives (status, out, err)."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NANOGPT_DEVICE", "cpu")
    monkeypatch.setenv(weights.FOLDER_VARIABLE, str(tmp_path / "weights"))
    yield lambda line, *more: (cli.main(["denoise", *line.split(), *more]), *capsys.readouterr())
    clear_cache()


@pytest.fixture
def denoise(run, monkeypatch):
    """The same, with other random weights under each official name. It must succeed."""

    def made_up(name):
        images = 3 if name.count("nrm") and "rt_nrm" not in name else 1 + ("dr_alb" in name)
        seed = list(weights.SHA256).index(name)
        data = tza_bytes(random_network(images, name.endswith("large"), seed=seed))
        return weights.Weights(data, name, name)

    def denoise(*arguments):
        status, _, err = run(*arguments)
        assert status == 0, err
        return err

    monkeypatch.setattr(weights, "_official", made_up)
    return denoise


def save(name, data):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(data)


def pixels(name, layer=None):
    return read_image(name, layer).pixels


def test_the_example_images(run, shared, monkeypatch):
    monkeypatch.setenv(weights.FOLDER_VARIABLE, str(shared / "oidn-weights"))
    names = "noisy", "albedo", "normal", "ground-truth"
    noisy, albedo, normal, truth = (str(shared / f"fixtures/oidn/{name}.png") for name in names)
    result = run("-o a.png", noisy, "--albedo", albedo, "--normal", normal)
    assert result == (0, "Saved a.png\n", "")
    error = (pixels("a.png") / 255 - pixels(truth) / 255)[..., :3]
    assert -10 * np.log10(np.mean(error**2)) >= 31.4


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_pngs_give_what_arrays_do(denoise, dtype, channels):
    images = noise(channels, dtype), noise(3, "u1", 1), noise(4, "u2", 2)
    for name, image in zip("can", images, strict=True):
        save(f"{name}.PNG", png(image))
    denoise("c.PNG --albedo a.PNG --normal n.PNG -o out.png")
    assert_array_equal(pixels("out.png"), ng.denoise(*images), strict=True)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--linear", {"hdr": False}),
        ("--srgb", {"srgb": True}),
        ("--quality fast", {"quality": "fast"}),
        ("--clean-aux", {"clean_aux": True}),
        ("--prefilter --quality balanced", {"prefilter": True, "quality": "balanced"}),
        ("--input-scale 3 --hdr", {"input_scale": 3}),
        ("--denoise-alpha", {"denoise_alpha": True}),
        ("--max-memory-mb 50", {"max_memory_mb": 50}),
        ("--encoded-normal", {"encoded_normal": True}),
    ],
)
def test_modes(denoise, flags, options):
    write_exr("c.exr", planes("", COLOR))
    save("a.pfm", pfm(ALBEDO))
    write_exr("n.exr", planes("", NORMAL, "XYZ"))
    denoise(f"c.exr --albedo a.pfm --normal n.exr -o out.exr {flags}")
    assert_array_equal(pixels("out.exr"), ng.denoise(COLOR, ALBEDO, NORMAL, **options))


@pytest.mark.parametrize(
    ("flags", "arguments"),
    [
        ("--kind albedo", {"albedo": ALBEDO}),
        ("--kind normal", {"normal": NORMAL}),
        ("--lightmap hdr", {"color": ALBEDO, "lightmap": "hdr"}),
        ("--lightmap directional", {"color": NORMAL, "lightmap": "directional"}),
    ],
)
def test_lone_images(denoise, flags, arguments):
    save("a.pfm", pfm(next(iter(arguments.values()))))
    denoise(f"a.pfm -o out.pfm {flags}")
    assert_array_equal(pixels("out.pfm"), ng.denoise(**arguments))


@pytest.mark.one_tier
def test_own_weights(run, device):
    save("own.tza", tza_bytes(random_network(1)))
    write_exr("c.exr", planes("", COLOR))
    assert run(f"c.exr -o out.exr --weights own.tza --device {device} --precision fp32")[0] == 0
    assert_array_equal(pixels("out.exr"), ng.UNet("own.tza", device, "fp32").denoise(COLOR))


def test_display_guides_beside_linear_colour(denoise):
    albedo, normal = noise(4, "u1", 1), noise(3, "u1", 2)
    write_exr("c.exr", planes("", COLOR))
    save("a.png", png(albedo))
    save("n.png", png(normal))
    denoise("c.exr --albedo a.png --normal n.png -o out.exr")
    expected = ng.denoise(COLOR, from_srgb(albedo / 255), normal / 255 * 2 - 1)
    assert_allclose(pixels("out.exr"), expected, rtol=1e-4)


def test_a_finer_output_gets_a_finer_result(denoise):
    save("c.png", png(color := noise(3, "u1")))
    expected = ng.denoise(color / 255, srgb=True)
    denoise("c.png -o out.png --depth 16")
    assert_allclose(pixels("out.png") / 65535, expected, atol=2e-5)
    denoise("c.png -o out.exr")
    assert_allclose(pixels("out.exr"), from_srgb(expected), atol=5e-5)
    denoise("c.png -o out.pfm --lightmap hdr")
    assert_allclose(pixels("out.pfm"), ng.denoise(from_srgb(color / 255), lightmap="hdr"), 1e-4)


@pytest.mark.filterwarnings("ignore::nanogpt.errors.EncodedNormalWarning")
def test_normals_are_encoded_once_and_take_no_curve(denoise):
    save("signed.pfm", pfm(NORMAL))
    save("encoded.pfm", pfm(NORMAL / 2 + 0.5))
    save("n.png", png(np.uint16((NORMAL / 2 + 0.5) * 65535 + 0.5)))
    expected = ng.denoise(normal=NORMAL)
    for name in "signed.pfm", "encoded.pfm", "n.png":
        denoise(f"{name} --kind normal -o out.png --depth 16")
        assert_allclose(pixels("out.png") / 65535, expected / 2 + 0.5, atol=5e-5)
    denoise("n.png --kind normal -o out.exr")
    assert_allclose(pixels("out.exr"), expected, atol=1e-4)


def passes(color="Combined", albedo="Denoising Albedo", normal="Denoising Normal", axes="XYZ"):
    return {color: (COLOR, "RGBA"), albedo: (ALBEDO, "RGB"), normal: (NORMAL, axes)}


def layered(prefix, images, suffix=""):
    named = (planes(f"{prefix}{name}{suffix}", *image) for name, image in images.items())
    return {name: plane for channels in named for name, plane in channels.items()}


DECOYS = {"DiffCol": (noise(seed=7), "RGB"), "Normal": (directions(8), "XYZ")}


@pytest.mark.parametrize("layout", ["one part", "parts", "parts with bare channels"])
@pytest.mark.parametrize(
    ("prefix", "images"),
    [
        ("ViewLayer.", passes() | DECOYS),
        ("View Layer.001.", passes(normal="Normal")),
        ("RenderLayer.", passes("Combined", "DiffCol", "Normal")),
        ("ViewLayer.", passes("Combined", "Diffuse Color", "Normal")),
        ("", passes("Image", axes="RGB")),
        ("", passes("beauty", "albedo", "N", "xyz")),
    ],
)
def test_passes_are_found(denoise, layout, prefix, images):
    if layout == "one part":
        write_exr("a.exr", layered(prefix, images))
    else:
        parts = {prefix + name: image for name, image in images.items()}
        write_parts("a.exr", {k: planes(k * (layout == "parts"), *v) for k, v in parts.items()})
    color, albedo, normal, *_ = (prefix + name for name in images)
    notes = f"denoising '{color}'", f"albedo from '{albedo}'", f"normal from '{normal}'"
    assert denoise("a.exr -o out.exr") == "".join(f"a.exr: {note}\n" for note in notes)
    assert_array_equal(pixels("out.exr", color), ng.denoise(COLOR, ALBEDO, NORMAL))


def test_all_else_in_an_exr_is_kept(denoise):
    extras = {"Depth": (noise(1), "Z"), "Id": (noise(1, "u4"), "X"), "Noisy Image": (COLOR, "RGBA")}
    images = passes() | extras | {"Combined": (noise(4, "f2"), "RGBA")}
    channels = layered("A.", images) | planes("Composite.Combined", COLOR)
    header = {"compression": OpenEXR.PIZ_COMPRESSION, "Camera": "é", "cryptomatte/1/name": "x"}
    write_exr("a.exr", channels, **header, dataWindow=box(2, 3, WIDTH, HEIGHT))
    assert "denoising 'A.Noisy Image' into 'A.Combined'" in denoise("a.exr -o out.exr")
    [(before, _)], [(after, written)] = read_exr("a.exr"), read_exr("out.exr")
    assert str(after) == str(before)
    channels |= planes("A.Combined", ng.denoise(COLOR, ALBEDO, NORMAL)[..., :3].astype("f2"))
    assert written.keys() == channels.keys()
    for name, plane in channels.items():
        assert_array_equal(written[name], plane, name, strict=True)
    denoise("a.exr -o out.exr --depth 32 --compression none")
    [(after, written)] = read_exr("out.exr")
    assert (after["compression"], written["A.Combined.R"].dtype) == (OpenEXR.NO_COMPRESSION, "f4")


def test_lossy_compression_of_other_layers_is_pointed_out(denoise):
    write_exr("a.exr", layered("L.", passes()), compression=OpenEXR.DWAA_COMPRESSION)
    with pytest.warns(UserWarning, match="--compression zip keeps them exact"):
        denoise("a.exr -o out.exr")
    assert read_exr("out.exr")[0][0]["compression"] == OpenEXR.DWAA_COMPRESSION
    denoise("a.exr -o out.exr --compression zip")
    assert_array_equal(*(pixels(name, "Denoising Albedo") for name in ("a.exr", "out.exr")))


@pytest.mark.parametrize("layout", ["view layers", "views", "views in parts", "parts"])
def test_each_view_layer_and_view_has_its_own_guides(denoise, run, layout):
    first, second = passes(), {"Combined": (COLOR, "RGBA"), "DiffCol": (NORMAL, "RGB")}
    names = "L.Combined.left", "L.Combined.right"
    if layout == "view layers":
        write_exr("a.exr", layered("left.", first) | layered("right.", second))
        names = "left.Combined", "right.Combined"
    elif layout == "views":
        channels = layered("L.", first, ".left") | layered("L.", second, ".right")
        write_exr("a.exr", channels, multiView=["left", "right"])
    elif layout == "parts":
        write_parts("a.exr", {"left": layered("", first), "right": layered("", second)})
        names = "left.Combined", "right.Combined"
    else:
        views = {"left": first, "right": second}
        write_parts("a.exr", {k: (layered("L.", v), {"view": k}) for k, v in views.items()})
    denoise("a.exr -o out.exr")
    assert_array_equal(pixels("out.exr", names[0]), ng.denoise(COLOR, ALBEDO, NORMAL))
    assert_array_equal(pixels("out.exr", names[1]), ng.denoise(COLOR, NORMAL))
    denoise("a.exr -o out.exr --layer right")
    assert_array_equal(pixels("out.exr", names[0]), COLOR)
    assert_array_equal(pixels("out.exr", names[1]), ng.denoise(COLOR, NORMAL))
    assert f"give --layer one of '{names[0]}', '{names[1]}'" in run("a.exr -o out.png")[2]


def test_choices_can_be_overridden(denoise):
    write_exr("a.exr", layered("L.", passes() | DECOYS | {"DiffDir": (COLOR[::-1, :, :3], "RGB")}))
    denoise("a.exr -o out.pfm --layer DiffDir --albedo-layer DiffCol --normal-layer L.Normal")
    expected = ng.denoise(COLOR[::-1, :, :3], DECOYS["DiffCol"][0], DECOYS["Normal"][0])
    assert_array_equal(pixels("out.pfm"), expected)
    denoise("a.exr -o out.exr --no-aux")
    assert_array_equal(pixels("out.exr"), ng.denoise(COLOR))
    denoise("a.exr -o out.pfm --kind albedo")
    assert_array_equal(pixels("out.pfm"), ng.denoise(albedo=ALBEDO))
    write_exr("c.exr", planes("", COLOR) | planes("N", NORMAL, "XYZ"))
    assert "'N' is not used" in denoise("c.exr -o out.exr")
    denoise("c.exr -o out.exr --albedo a.exr")
    assert_array_equal(pixels("out.exr"), ng.denoise(COLOR, ALBEDO, NORMAL))


def test_guides_line_up_with_a_data_window(denoise):
    windows = {"displayWindow": box(0, 0, WIDTH, HEIGHT), "dataWindow": box(4, 2, 9, 7)}
    write_exr("c.exr", planes("", COLOR[2:9, 4:13]), **windows)
    save("a.pfm", pfm(ALBEDO))
    denoise("c.exr --albedo a.pfm -o out.exr")
    assert_array_equal(pixels("out.exr"), ng.denoise(COLOR[2:9, 4:13], ALBEDO[2:9, 4:13]))


@pytest.fixture
def frames(denoise):
    """Three frames in in/, with albedos in alb/ and under two patterns. Gives their results."""
    for i in 1, 2, 3:
        save(f"in/v2_{i:03}.png", png(noise(3, "u1", i)))
        for name in f"alb/v2_{i:03}.png", f"a{i:02}.png", f"v2_{i:03}.alb.png":
            save(name, png(noise(3, "u1", 9 + i)))
    return {i: ng.denoise(noise(3, "u1", i), noise(3, "u1", 9 + i)) for i in (1, 2, 3)}


@pytest.mark.parametrize(
    ("line", "written"),
    [
        ("in --albedo alb -o new/out", "new/out/v2_00{}.png"),
        ("in/v2_###.png --albedo a##.png -o out/####.png", "out/000{}.png"),
        ("in/*.png --albedo {name}.alb.png -o {name}.clean.png", "v2_00{}.clean.png"),
        ("in --albedo a01.png --albedo a02.png --albedo a03.png --in-place", "in/v2_00{}.png"),
    ],
)
def test_sequences(run, frames, line, written):
    status, out, err = run(line)
    assert (status, out) == (0, "".join(f"Saved {Path(written.format(i))}\n" for i in frames))
    assert "3.0/3 frames" in err
    for i, expected in frames.items():
        assert_array_equal(pixels(written.format(i)), expected)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("in/v2_002.png", png(noise(3, "u1"))[:200], "truncated"),
        ("alb/v2_002.png", png(noise(3, "u1")[1:]), "20x11, but the colour image is 20x12"),
        ("alb/v2_002.png", None, "No such file"),
    ],
    ids=["truncated", "other size", "missing"],
)
def test_a_bad_frame_loses_no_other(run, frames, name, data, cause):
    save(name, data) if data else Path(name).unlink()
    status, _, err = run("in --albedo alb -o out")
    assert status == 1 and cause in err and f"nanogpt: {Path('in/v2_002.png')}: " in err
    assert err.endswith("nanogpt: 1 of 3 frames failed\n")
    assert sorted(path.name for path in Path("out").iterdir()) == ["v2_001.png", "v2_003.png"]
    assert_array_equal(pixels("out/v2_003.png"), frames[3])


def test_files_overlap_the_work_and_few_frames_are_held(denoise, monkeypatch):
    count, alive, held = 16, weakref.WeakSet(), []
    read, written = ([threading.Event() for _ in range(count)] for _ in range(2))
    worked = [threading.Event() for _ in range(count)]

    class Watched(cli.frames.Frame):
        def __init__(self, paths, args):
            super().__init__(paths, args)
            alive.add(self)
            self.index = int(paths.image.stem)
            read[self.index].set()

        def denoise(self, *arguments):
            worked[self.index].set()
            assert read[min(self.index + 1, count - 1)].wait(30)
            held.append(len(alive))
            super().denoise(*arguments)

        def write(self):
            assert worked[min(self.index + 1, count - 1)].wait(30)
            super().write()
            written[self.index].set()

    monkeypatch.setattr(cli.batch, "Frame", Watched)
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    for i in range(count):
        save(f"in/{i:02}.pfm", pfm(ALBEDO))
    denoise("in -o out")
    assert all(event.is_set() for event in written) and max(held) <= 4


def test_ctrl_c_keeps_finished_frames(run, frames, monkeypatch):
    calls = []

    def interrupted(**arguments):
        if calls:
            raise KeyboardInterrupt
        calls.append(arguments)
        return ng.denoise(**arguments)

    monkeypatch.setattr(cli.denoise, "denoise", interrupted)
    assert run("in --albedo alb -o out")[:2] == (130, f"Saved {Path('out/v2_001.png')}\n")
    assert [path.name for path in Path("out").iterdir()] == ["v2_001.png"]


def test_a_failed_write_leaves_the_old_file(run, frames, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    before = Path("a01.png").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert run("a01.png -o a01.png") == (1, "", "nanogpt: a01.png: No space left on device\n")
    assert Path("a01.png").read_bytes() == before and not list(Path().glob(".*"))
    assert run("a01.png -o a01.png")[0] == 0 and Path("a01.png").read_bytes() != before


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a.png -o .", "a.png is an input"),
        ("a.png -o {name}.png", "a.png is an input"),
        ("in/a.png --albedo a.png -o in/..", "a.png is an input"),
        ("a.png in/a.png -o out", "would both be written to"),
        ("a.png c.exr -o out.png", "would both be written to"),
        ("a.png -o missing/out.png", "out.png: No such file"),
        ("a.png -o a.png/out.png", "out.png: Not a directory"),
        ("a.png -o out.tiff", "ends with one of .png"),
        ("a.png -o out.jpg --depth 16", "JPEG takes a depth of 8 bits, not 16"),
        ("a.png -o out.png --compression zip", "--compression is for EXR"),
        ("a.png -o out##.png", "no frame number"),
        ("b*.png -o out", "no images there"),
        ("b.png -o out.png", "b.png: No such file"),
        ("a.png -o out.png --albedo a.png --albedo a.png", "given 2 times"),
        ("a.png -o out.png --normal a.png", "normal needs albedo"),
        ("a.png -o out.png --kind normal --albedo a.png", "by itself"),
        ("a.png -o out.hdr --kind normal", "cannot hold the negative"),
        ("a.png -o out.png --layer Combined", "only an EXR has layers"),
        ("c.exr -o out.exr", "name one with --layer; its layers are 'Emit', 'Env'"),
        ("c.exr -o out.exr --layer Mist", "no layer 'Mist'"),
        ("a.png -o out.png --albedo c.exr", "c.exr: it has no layer that is known as albedo"),
        ("a.png c.exr -o out", "which has no rt_ldr.tza"),
    ],
)
def test_mistakes_are_named_before_any_work(run, line, cause):
    """There are no weights here, so any work would fail in another way."""
    for name in "a.png", "in/a.png":
        save(name, png(noise(3, "u1")))
    write_exr("c.exr", planes("Emit", ALBEDO) | planes("Env", ALBEDO))
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    status, out, err = run(line)
    assert (status, out, err.count("nanogpt: ")) == (1, "", 1) and cause in err
    assert before == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
