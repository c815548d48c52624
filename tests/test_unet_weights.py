"""Weights by name, path and bytes; downloads; and files that are damaged or do not fit."""

import http.server
import struct
import threading
from functools import partial

import numpy as np
import pytest
from unet_fixtures import random_frame, stand_in, stand_ins_fixture  # noqa: F401
from unet_formulas import random_network, tza_bytes

import nanogpt as ng
from nanogpt.denoising import weights
from nanogpt.errors import DownloadError

pytestmark = pytest.mark.usefixtures("stand_ins")
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"
COLOR, ALBEDO, NORMAL = random_frame(6, 7)
load = partial(ng.UNet, device="cpu")


def test_official_weights_are_known_by_their_hash(stand_ins, tmp_path):
    data = (stand_ins / "rt_ldr.tza").read_bytes()
    (tmp_path / "wéights").write_bytes(data)
    wanted = ng.denoise(COLOR, hdr=False, device="cpu")
    for source in "rt_ldr", "rt_ldr.tza", tmp_path / "wéights", data, memoryview(bytearray(data)):
        assert load(source).name == "rt_ldr"
        np.testing.assert_array_equal(load(source).denoise(COLOR), wanted)


def test_other_weights_follow_the_flags():
    unet = load(tza_bytes({name: t.astype("f4") for name, t in stand_in("rt_hdr").items()}))
    assert unet.name is None
    np.testing.assert_array_equal(unet.denoise(COLOR), ng.denoise(COLOR, device="cpu"))
    assert unet.denoise(COLOR, hdr=False).max() <= 1
    assert unet.denoise(normal=NORMAL).min() < 0


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        ("rt_hdr_alb_nrm", {"color": COLOR}, "take color, albedo and normal .* given color alone"),
        ("rt_hdr", {"color": COLOR, "albedo": ALBEDO}, "take color alone"),
        ("rt_alb", {"color": COLOR}, "take albedo alone"),
        ("rt_hdr", {"color": COLOR.astype("u1")}, "image of uint8 .* needs rt_ldr"),
        ("rt_ldr_small", {"color": COLOR, "hdr": True}, "needs rt_hdr"),
        ("rt_hdr", {"color": COLOR, "lightmap": "hdr"}, "needs rtlightmap_hdr"),
        (None, {"color": COLOR}, r"take color and albedo \(6 channels\)"),
    ],
)
def test_weights_that_do_not_fit(source, arguments, message):
    with pytest.raises(ValueError, match=message):
        load(source or tza_bytes(random_network(2, seed=99))).denoise(**arguments)


def test_no_such_weights(tmp_path):
    with pytest.raises(ValueError, match=r"'rt_hrd' is no file.*rt_hdr_alb"):
        load("rt_hrd")
    with pytest.raises(FileNotFoundError, match=r"mine\.tza"):
        load(tmp_path / "mine.tza")
    with pytest.raises(TypeError, match="not 3"):
        load(3)


TENSORS = random_network(1)
GOOD = tza_bytes(TENSORS)
(TABLE,) = struct.unpack_from("<Q", GOOD, 4)
RANK = TABLE + 6 + len("enc_conv0.weight")  # of the first tensor


def patched(at, data):
    return GOOD[:at] + data + GOOD[at + len(data) :]


def changed(name, *shape, value=0):
    return tza_bytes(TENSORS | {name: np.full(shape, value, "f2")})


DAMAGE = {
    "it has 0 bytes": b"",
    "not a .tza file": b"\x89PNG" + GOOD,
    "Git LFS pointer": POINTER,
    "version 3": patched(2, b"\3"),
    f"truncated or corrupt: it has {len(GOOD) // 2} bytes": GOOD[: len(GOOD) // 2],
    "table of tensors needs 4 at offset 18446744073709551615": patched(4, b"\xff" * 8),
    "table of tensors needs 2": patched(TABLE, b"\xff" * 4),
    "neither 1 axis nor 4": patched(RANK, b"\x09"),
    "impossible size": patched(RANK + 1, b"\xff" * 16),
    "layout other than": patched(RANK + 17, b"ohwi"),
    "neither float16 nor float32": patched(RANK + 21, b"d"),
    "a tensor's data needs 432": patched(RANK + 22, b"\xf0" + b"\xff" * 7),
    "no tensor dec_conv3b.bias": tza_bytes(
        {n: t for n, t in TENSORS.items() if "3b.bias" not in n}
    ),
    r"enc_conv3.weight has shape \(8, 9, 3, 3\), not": changed("enc_conv3.weight", 8, 9, 3, 3),
    r"enc_conv3.weight has shape \(8, 8, 1, 1\), not": changed("enc_conv3.weight", 8, 8, 1, 1),
    "at most 1024 channels": changed("enc_conv3.weight", 1025, 8, 3, 3),
    "takes 4 channels": changed("enc_conv0.weight", 8, 4, 3, 3),
    "'enc_conv2.bias' holds numbers that are not finite": changed(
        "enc_conv2.bias", 8, value=np.inf
    ),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damaged_files(message, tmp_path):
    (tmp_path / "bad.tza").write_bytes(DAMAGE[message])
    with pytest.raises(ng.FormatError, match=rf"bad\.tza: .*{message}"):
        load(tmp_path / "bad.tza")


def test_any_damage_to_the_header_or_table_is_survived():
    places, refused = [*range(12), *range(TABLE, len(GOOD))], 0
    for at in places:
        with pytest.raises(ng.FormatError):
            load(GOOD[:at])
        try:
            load(patched(at, bytes([GOOD[at] ^ 0x81])))
        except ng.FormatError:
            refused += 1
    assert refused > 0.9 * len(places)


@pytest.mark.parametrize(
    ("content", "error", "message"),
    [
        (None, DownloadError, r"has no rt_hdr\.tza\. Put .*/rt_hdr\.tza there"),
        (POINTER, ng.FormatError, "Git LFS pointer"),
        (GOOD[:-1], ng.FormatError, "truncated, corrupt or another file: its SHA-256"),
    ],
    ids=["missing", "pointer", "damaged"],
)
def test_a_bad_folder_of_weights(content, error, message, tmp_path, monkeypatch):
    ng.denoise(COLOR, device="cpu")
    monkeypatch.setenv("NANOGPT_OIDN_WEIGHTS", str(tmp_path))
    if content:
        (tmp_path / "rt_hdr.tza").write_bytes(content)
    with pytest.raises(error, match=message):
        ng.denoise(COLOR, device="cpu")


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """A server on loopback in place of the official one, and an empty cache."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            self.send_response(200 if server.content else 404)
            self.send_header("Content-Length", str(len(server.content)))
            self.end_headers()
            self.wfile.write(server.content)

        def log_message(self, *args):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.content, server.cache = [], b"", tmp_path / "nanogpt/oidn"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setattr(weights, "URL", f"http://127.0.0.1:{server.server_port}/files")
        monkeypatch.setenv("NANOGPT_CACHE", str(tmp_path / "nanogpt"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("NANOGPT_OIDN_WEIGHTS")
        yield server
        server.shutdown()


def test_weights_are_downloaded_once(repository, stand_ins, capsys):
    repository.content = (stand_ins / "rt_hdr.tza").read_bytes()
    assert load("rt_hdr").name == load("rt_hdr").name == "rt_hdr"
    assert repository.requests == ["/files/rt_hdr.tza"]
    (repository.cache / "rt_hdr.tza").write_bytes(b"damaged")
    assert load("rt_hdr").name == "rt_hdr"
    assert (repository.cache / "rt_hdr.tza").read_bytes() == repository.content
    assert not capsys.readouterr().out


@pytest.mark.parametrize(("content", "cause"), [(b"", "404"), (POINTER, "SHA256")])
def test_a_failed_download_says_which_file_to_put_where(content, cause, repository, stand_ins):
    repository.content = content
    with pytest.raises(DownloadError, match=cause) as caught:
        load("rt_hdr")
    assert f"rt_hdr.tza. Put that file in {repository.cache}" in str(caught.value)
    assert not list(repository.cache.iterdir())
    (repository.cache / "rt_hdr.tza").write_bytes((stand_ins / "rt_hdr.tza").read_bytes())
    assert load("rt_hdr").name == "rt_hdr"
