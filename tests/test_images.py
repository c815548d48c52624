"""Reading, writing and converting image files."""

import io
import struct

import numpy as np
import OpenEXR
import PIL.Image
import PIL.ImageCms
import PIL.ImageOps
import pytest
from image_files import (
    HEIGHT,
    WIDTH,
    box,
    chunk,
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

import nanogpt as ng
from nanogpt.image_files import Image, read_file, read_image, write_file, write_image

pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def read(folder):
    def read(data):
        (folder / "given").write_bytes(data)
        return read_image("given")

    return read


def jpeg(picture, **options):
    picture.save(file := io.BytesIO(), "JPEG", quality=100, subsampling=0, **options)
    return file.getvalue()


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_png_keeps_every_bit(read, dtype, channels):
    pixels = noise(channels, dtype)
    assert_array_equal(read(png(pixels, interlaced=True)).pixels, pixels, strict=True)
    write_image("a.PNG", read(png(pixels)))
    assert_array_equal(read_image("a.PNG").pixels, pixels, strict=True)


def test_png_palettes_and_transparent_colours(read):
    colors, indices = noise(4, "u1", size=(1, 256))[0], noise(1, "u1")
    tables = chunk(b"PLTE", colors[:, :3].tobytes()), chunk(b"tRNS", colors[:, 3].tobytes())
    assert_array_equal(read(png(indices, *tables, palette=True)).pixels, colors[indices[..., 0]])
    assert_array_equal(
        read(png(indices, tables[0], palette=True)).pixels, colors[indices[..., 0], :3]
    )
    pixels = noise(3, "u2")
    image = read(png(pixels, chunk(b"tRNS", struct.pack(">3H", *pixels[2, 3]))))
    assert_array_equal(image.color, pixels)
    assert np.argwhere(image.alpha != 65535).tolist() == [[2, 3, 0]]


def test_png_of_one_bit():
    bits = noise(1)[..., 0] > 0.5
    PIL.Image.fromarray(bits).save("a.png", transparency=1)
    assert_array_equal(read_image("a.png").pixels, np.dstack([bits, ~bits]) * 255)


@pytest.mark.parametrize(("stored", "power"), [(100_000, 1), (55_556, 1.8), (45_455, None)])
def test_png_gamma_is_kept_and_obeyed(read, folder, stored, power):
    pixels, gamma = noise(3, "u2"), chunk(b"gAMA", struct.pack(">I", stored))
    image = read(png(pixels, gamma))
    assert_array_equal(image.pixels, pixels)
    write_image("a.png", image)
    assert (folder / "a.png").read_bytes().count(gamma) == 1
    write_image("a.pfm", image)
    light = (pixels / 65535) ** power if power else from_srgb(pixels / 65535)
    assert_allclose(read_image("a.pfm").pixels, light, atol=1e-5)


def test_png_text_and_resolution_are_kept(read):
    text = (
        chunk(b"tEXt", b"Sc\xe8ne\0caf\xe9"),
        chunk(b"pHYs", struct.pack(">2IB", 11811, 11811, 1)),
    )
    write_image("a.png", read(png(noise(3, "u1"), *text, text[0].replace(b"caf", b"bad"))))
    with PIL.Image.open("a.png") as picture:
        assert picture.info == {"Scène": "café", "dpi": pytest.approx((300, 300), abs=0.01)}


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_profiles_are_kept_or_pointed_out(suffix):
    srgb = PIL.ImageCms.ImageCmsProfile(PIL.ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    PIL.Image.fromarray(pixels := noise(3, "u1")).save("a.png", icc_profile=swapped)
    write_image(f"b.{suffix}", read_image("a.png"))
    with PIL.Image.open(f"b.{suffix}") as picture:
        assert picture.info["icc_profile"] == swapped
    with pytest.warns(UserWarning, match="without regard to the ICC profile"):
        write_image("b.pfm", read_image(f"b.{suffix}"))
    PIL.Image.fromarray(pixels).save("a.png", icc_profile=srgb)
    write_image("b.pfm", read_image("a.png"))
    assert_allclose(read_image("b.pfm").pixels, from_srgb(pixels / 255), atol=1e-6)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_jpeg_is_turned_upright(read, orientation):
    exif = PIL.Image.Exif()
    exif.update({0x0112: orientation, 0x013B: "Artist"})
    data = jpeg(PIL.Image.fromarray(noise(3, "u1")), exif=exif, progressive=orientation % 2)
    upright = np.asarray(PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(data))), int)
    assert_allclose(read(data).pixels, upright, atol=2)
    write_image("a.JPEG", read(data))
    with PIL.Image.open("a.JPEG") as picture:
        assert (picture.getexif().get(0x0112, 1), picture.getexif()[0x013B]) == (1, "Artist")
        assert np.abs(np.asarray(picture) - upright).mean() < 5
    write_image("a.png", read(data))
    assert_array_equal(read_image("a.png").pixels, read(data).pixels)
    with PIL.Image.open("a.png") as picture:
        assert picture.getexif()[0x013B] == "Artist"


def test_cmyk_jpeg_becomes_rgb(read):
    red = read(jpeg(PIL.Image.new("CMYK", (8, 8), (0, 255, 255, 0)))).pixels
    assert red.shape == (8, 8, 3)
    assert red[..., 0].min() > 200 and red[..., 1:].max() < 60


@pytest.mark.parametrize("channels", [1, 3])
def test_pfm(read, folder, channels):
    pixels = noise(channels) * 100 - 1
    assert_array_equal(read(pfm(pixels, 1.0)).pixels, pixels, strict=True)
    assert_array_equal(read(pfm(pixels, -2.0)).pixels, pixels * 2)
    assert_array_equal(read(pfm(pixels).replace(b"\n", b"\r\n", 3)).pixels, pixels)
    assert_array_equal(read(pfm(pixels).replace(b"\n", b"\n# made by\n", 1)).pixels, pixels)
    write_image("a.pfm", Image(pixels, gamma=1))
    assert (folder / "a.pfm").read_bytes() == pfm(pixels)


RGBE = noise(4, "u1") | np.uint8([128, 0, 0, 0])
RGBE[..., 3] = 130
LIGHT = RGBE[..., :3] / 64


def radiance(rgbe=RGBE, size=f"-Y {HEIGHT} +X {WIDTH}", header=""):
    def packed(line):
        n = len(line)
        literals = [bytes([n]) + line[:, i].tobytes() for i in range(3)]
        return b"".join([bytes([2, 2, 0, n]), *literals, bytes([128 + n, line[0, 3]])])

    lines = [packed(line) if i % 3 else line.tobytes() for i, line in enumerate(rgbe)]
    return f"#?RADIANCE\n{header}FORMAT=32-bit_rle_rgbe\n\n{size}\n".encode() + b"".join(lines)


@pytest.mark.parametrize("y", "-+")
@pytest.mark.parametrize("x", "+-")
def test_radiance_in_every_orientation(read, y, x):
    rgbe = RGBE[:: 1 if y == "-" else -1, :: 1 if x == "+" else -1]
    assert_array_equal(read(radiance(rgbe, f"{y}Y {HEIGHT} {x}X {WIDTH}")).pixels, LIGHT)
    by_columns = radiance(rgbe.swapaxes(0, 1), f"{x}X {WIDTH} {y}Y {HEIGHT}")
    assert_array_equal(read(by_columns).pixels, LIGHT)


def test_radiance_exposure_is_undone_and_kept(read, folder):
    header = "# note\nEXPOSURE=4\nEXPOSURE= 5e-1\nCOLORCORR=1 1 2\n"
    image = read(radiance(header=header))
    assert_array_equal(image.pixels, LIGHT / [2, 2, 4])
    write_image("a.hdr", image)
    written = (folder / "a.hdr").read_bytes()
    assert header.encode() in written and written.endswith(RGBE.tobytes())


def test_radiance_rounds_any_value():
    values = np.float32([0, 1, 0.9999, 0.998, 1e-20, 3e20, 1e-40, -1, np.nan, np.inf])
    write_image("a.hdr", Image(values.reshape(1, -1, 1), gamma=1))
    expected = np.repeat([*values[:6], 0, 0, 0, 1e38], 3)
    assert_allclose(read_image("a.hdr").pixels.ravel(), expected, rtol=1 / 256)


def tiles(mode=OpenEXR.ONE_LEVEL):
    description = OpenEXR.TileDescription()
    description.xSize, description.ySize, description.mode = 8, 8, mode
    return {"type": OpenEXR.tiledimage, "tiles": description}


@pytest.mark.parametrize("header", [dict, tiles, lambda: {"lineOrder": OpenEXR.DECREASING_Y}])
@pytest.mark.parametrize("components", ["Y", "YA", "V", "RGB", "RGBA", "XYZ", "rgba"])
@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_exr(header, components, dtype):
    pixels = noise(len(components), dtype)
    write_exr("a.exr", planes("", pixels, components), **header())
    assert_array_equal(read_image("a.exr").pixels, pixels, strict=True)
    write_image("b.EXR", read_image("a.exr"))
    assert_array_equal(read_image("b.EXR").pixels, pixels, strict=True)


@pytest.mark.parametrize(("left", "top"), [(3, 2), (-4, -3), (25, 9), (99, 99)])
def test_a_data_window_takes_its_place_in_the_picture(left, top):
    windows = {"dataWindow": box(left, top, WIDTH, HEIGHT), "displayWindow": box(1, 0, 30, 16)}
    write_exr("a.exr", planes("", noise()), **windows)
    write_image("a.pfm", read_image("a.exr"))
    plane = np.zeros((200, 200, 3))
    plane[10 + top :, 10 + left :][:HEIGHT, :WIDTH] = noise()
    assert_array_equal(read_image("a.pfm").pixels, plane[10:26, 11:41])


def test_an_exr_is_written_back_as_it_was(folder):
    header = {"compression": OpenEXR.PIZ_COMPRESSION, "x": OpenEXR.OpaqueAttribute(b"ab", "mine")}
    ids = {"id": np.arange(HEIGHT * WIDTH, dtype="u4").reshape(HEIGHT, WIDTH)}
    write_parts("a.exr", {"one": (planes("", noise(4, "f2")), header), "two": (ids, tiles())})
    write_file("b.exr", read_file("a.exr"))
    assert (folder / "b.exr").read_bytes() == (folder / "a.exr").read_bytes()


def test_mipmaps_are_dropped_with_a_warning():
    write_exr("a.exr", planes("", noise(size=(1, 1))), **tiles(OpenEXR.MIPMAP_LEVELS))
    with pytest.warns(UserWarning, match="largest level"):
        write_file("b.exr", read_file("a.exr"))
    assert read_exr("b.exr")[0][0]["tiles"].mode == OpenEXR.ONE_LEVEL


def test_linear_light_and_srgb_convert_both_ways(read):
    pixels = noise(4, "u1") | np.uint8([0, 0, 0, 1])
    write_image("a.exr", read(png(pixels)))
    [(_, channels)] = read_exr("a.exr")
    assert_allclose(channels["G"], from_srgb(pixels[..., 1] / 255) * pixels[..., 3] / 255, 1e-5)
    write_image("a.png", read_image("a.exr"))
    assert_array_equal(read_image("a.png").pixels, pixels, strict=True)
    write_image("a.png", read_image("a.exr"), depth=16)
    assert_array_equal(read_image("a.png").pixels, pixels * np.uint16(257), strict=True)


def test_values_beyond_a_format_are_clipped():
    image = Image(np.float32([[[np.nan], [-1], [0.5], [1e9], [np.inf]]]), gamma=1)
    write_image("a.png", image)
    assert read_image("a.png").pixels.ravel().tolist() == [0, 0, 188, 255, 255]
    write_image("a.exr", image, depth=16)
    assert read_image("a.exr").pixels.ravel()[1:4].tolist() == [-1, 0.5, 65504]


def test_what_a_format_cannot_hold_is_pointed_out(read):
    with pytest.warns(UserWarning, match="JPEG has no alpha"):
        write_image("a.jpg", read(png(np.full((8, 8, 4), [255, 255, 255, 0], "u1"))))
    assert not read_image("a.jpg").pixels.any()
    aces = (0.713, 0.293, 0.165, 0.83, 0.128, 0.044, 0.32168, 0.33767)
    write_exr("a.exr", planes("", noise()), chromaticities=aces)
    with pytest.warns(UserWarning, match="without regard to the EXR's chromaticities"):
        write_image("a.png", read_image("a.exr"))
    write_exr("a.exr", planes("", noise()), colorInteropID="lin_ap1_scene")
    with pytest.warns(UserWarning, match="lin_ap1_scene"):
        write_image("a.png", read_image("a.exr"))
    write_image("a.png", read(png(noise(3, "u2"), chunk(b"cICP", bytes([9, 16, 0, 1])))))
    with pytest.warns(UserWarning, match="cICP"):
        write_image("a.exr", read_image("a.png"))


@pytest.mark.parametrize("suffix", ["png", "jpg", "pfm", "hdr", "exr"])
def test_truncated_files_are_refused(read, folder, suffix):
    write_image(f"a.{suffix}", Image(noise(size=(40, 40)), gamma=1))
    data = (folder / f"a.{suffix}").read_bytes()
    for size in (10, 40, len(data) // 2, len(data) - 40):
        with pytest.raises(ng.FormatError, match=r"^given: .*(truncated|header)"):
            read(data[:size])


def test_an_exr_that_lacks_its_last_part_is_refused(read, folder):
    write_parts("a.exr", {"one": planes("", noise()), "two": planes("", noise())})
    with pytest.raises(ng.FormatError, match="pixels are truncated"):
        read((folder / "a.exr").read_bytes()[:-40])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "it is empty"),
        (b"GIF89a", "begins with b'GIF89a'"),
        (png(noise(3, "u1"), chunk(b"acTL", bytes(8))), "animated"),
        (png(noise(3, "u1"))[:99] + b"?" + png(noise(3, "u1"))[100:], "damaged"),
        (png(noise(3, "u2"))[:33] + png(noise(3, "u2")[:5])[33:], "truncated"),
        (png(noise(3, "u1"))[:33] + png(noise(3, "u1")[:5])[33:], "truncated"),
        (b"PF\n0 4\n-1\n", "size 0x4"),
        (b"PF\n99999999 99999999\n-1\n", "truncated"),
        (pfm(noise()) + b"more", "damaged"),
        (radiance().replace(b"rle_rgbe", b"rle_xyze"), "only RGBE"),
        (radiance(header="EXPOSURE=0\n"), "exposure"),
        (radiance(header="EXPOSURE=bright\n"), "bad line"),
        (radiance(size="-Y 99999999 +X 99999999"), "truncated"),
        (radiance(np.ones_like(RGBE)), "Radiance 1"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_bad_files_name_their_cause(read, data, cause):
    with pytest.raises(ng.FormatError, match=cause):
        read(data)


def test_exrs_that_cannot_be_read_name_their_cause(read, folder):
    samples = np.empty((2, 2), object)
    samples.fill(np.float32([1, 2]))
    deep = {"type": OpenEXR.deepscanline, "compression": OpenEXR.ZIPS_COMPRESSION}
    write_exr("deep.exr", {"Z": samples}, **deep)
    write_exr("chroma.exr", planes("", noise(), ["Y", "RY", "BY"]))
    write_exr("text.exr", planes("", noise()), owner="cafe")
    with pytest.raises(ng.FormatError, match="deep EXR"):
        read_image("deep.exr")
    with pytest.raises(ng.FormatError, match="chroma"):
        read_image("chroma.exr")
    with pytest.raises(ng.FormatError, match="not UTF-8"):
        read((folder / "text.exr").read_bytes().replace(b"cafe", b"caf\xe9"))
