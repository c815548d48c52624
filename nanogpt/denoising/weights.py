"""Intel's official weights, and the user's own: from a name, a path or bytes to a file's bytes."""

import errno
import os
from pathlib import Path
from typing import NamedTuple
lazy import hashlib

lazy import pooch  # type: ignore[import-untyped]

from ..cache import cache_folder
from ..errors import DownloadError, FormatError

Source = str | os.PathLike[str] | bytes | bytearray | memoryview

FOLDER_VARIABLE = "NANOGPT_OIDN_WEIGHTS"
COMMIT = "28883d1769d5930e13cf7f1676dd852bd81ed9e7"
URL = f"https://media.githubusercontent.com/media/RenderKit/oidn-weights/{COMMIT}"
SHA256 = {
    "rt_alb": "752c9a8d57884d660ae375a7c853cad8a44f77d559bb282f0ef39f8e758601a4",
    "rt_alb_large": "a8efbe6eed511f41c8f5ff9145923214cefb0703cf91a3b00a1dc131ade1600a",
    "rt_hdr": "a097e8fe9b1ba71ec43cde3e6df3fcf54fa4f8f2f4dd41eac01d0a76a16261e3",
    "rt_hdr_alb": "a8e4fbbd3a794e0098f88e23882faf5459840bda5b0ff39f22bcaaf2cfd03b5a",
    "rt_hdr_alb_nrm": "e586ef2ff48d7fbb7611986405220ed8fc5c13ca79bfc40be4dc742fbf959e1a",
    "rt_hdr_alb_nrm_small": "980ea307e7825cae23ed8b1addf8de62ece84b61094795a5631ebf1c91b2e1a7",
    "rt_hdr_alb_small": "1f3839dfc949e969bc5ad4d600e85bfa96187e0cb5ffee2f4715c791e6221fba",
    "rt_hdr_calb_cnrm": "d0057057bd76c64e3e67b449728ef8f4fd2f11ccfb74c1e59b9d50dafd50ee0e",
    "rt_hdr_calb_cnrm_large": "08130cdc4f33b7a513d0073757f089ac830f900613bb5bad72ca42c52b934465",
    "rt_hdr_calb_cnrm_small": "a6c43bfdbff01bdd8a9c777e139720f9e58b872a50c8db07079bddd007482dc5",
    "rt_hdr_small": "c9171947f2bceb4367725b7a0d5b4e0d663ac44108386af42f1b49e4361952e7",
    "rt_ldr": "ad35b8fe765d453ade41861e90ee1da66e0b5fe35136de7763b64098a682e3ab",
    "rt_ldr_alb": "d7402ccf5dc632bb2a6b14917f0bc143315765e29dd2227533ce3e75546d0e4c",
    "rt_ldr_alb_nrm": "eae7f05c02ed49c0b267454818013736a0bdd90483dae2ffd7a120acff87cc0b",
    "rt_ldr_alb_nrm_small": "919609e048fe78fa1d60afe562f10daf1552872542f6eda6703d48e1c99426f1",
    "rt_ldr_alb_small": "1deb0b14b52368140e92cdff59469e37ff2922cda78d0872aa0a78234b879fb1",
    "rt_ldr_calb_cnrm": "165d86fe5d13de1f623d45eb9cdd2202d4b8a0e1500b136c464739020cf8f4ce",
    "rt_ldr_calb_cnrm_small": "3777cc3446e9cee4cfc0f577b717068466bc72d8a344748a01266882dd7a398a",
    "rt_ldr_small": "d50ad6ca693ec8f2bdfac5d4657c4cb7c0763b20a9768e66f0402a00046b704c",
    "rt_nrm": "fb8f7f5571332b602406f88a0b570d809dd3c06aebb530f5d048828f57490bc7",
    "rt_nrm_large": "8ac7705ec5ac303116b40ad2f0880cd741ed1f4280828bf2f18f7635c3377257",
    "rtlightmap_dir": "3fa8be25ea8ef4db87d2db5b85df63cfb251ca736d1075b787c56a6cc9c8541c",
    "rtlightmap_hdr": "5f9757cb6a3d6c966cbd50dcd0cbffef88fe78f80cb7bf45ca99bcbd4ff1292d",
}


class Weights(NamedTuple):
    data: bytes
    name: str | None  # if they are official
    label: str  # for messages


def read_weights(source: Source) -> Weights:
    if isinstance(source, bytes | bytearray | memoryview):
        return _recognise(bytes(source), "the weights' bytes")
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"weights must be an official name, a path or bytes, not {source!r}")
    if isinstance(source, str) and source in SHA256:
        return _official(source)
    path = Path(source)
    if path.exists():
        return _recognise(path.read_bytes(), str(path))
    if isinstance(source, str) and source.removesuffix(".tza") in SHA256:
        return _official(source.removesuffix(".tza"))
    if isinstance(source, str) and source == path.stem:
        raise ValueError(f"{source!r} is no file, and no official weights: {', '.join(SHA256)}")
    raise FileNotFoundError(errno.ENOENT, "no such file", str(path))


def _recognise(data: bytes, label: str) -> Weights:
    if data.removeprefix(b"\xef\xbb\xbf").startswith(b"version https://"):
        raise FormatError(
            f"{label}: it is a Git LFS pointer, not the weights that it points to; "
            "run `git lfs pull` in the repository that it came from"
        )
    digest = hashlib.sha256(data).hexdigest()
    return Weights(data, next((name for name in SHA256 if SHA256[name] == digest), None), label)


def _official(name: str) -> Weights:
    folder = os.environ.get(FOLDER_VARIABLE)
    path = Path(folder, f"{name}.tza").expanduser() if folder else _download(name)
    if not path.is_file():
        raise DownloadError(
            f"{FOLDER_VARIABLE} is {folder}, which has no {path.name}. "
            f"Put {URL}/{path.name} there, or unset the variable to have it downloaded"
        )
    weights = _recognise(path.read_bytes(), str(path))
    if weights.name != name:
        raise FormatError(
            f"{path}: it is truncated, corrupt or another file: its SHA-256 is not "
            f"{SHA256[name]}. Replace it with {URL}/{path.name}, or give your own weights by path"
        )
    return weights


def _download(name: str) -> Path:
    file, cache = f"{name}.tza", cache_folder() / "oidn"
    try:
        return Path(pooch.retrieve(f"{URL}/{file}", SHA256[name], fname=file, path=cache))
    except (OSError, ValueError) as error:
        if (response := getattr(error, "response", None)) is not None:
            response.close()
        raise DownloadError(
            f"cannot download {URL}/{file}. Put that file in {cache}, or in a folder named by "
            f"{FOLDER_VARIABLE}. The cause: {error}"
        ) from error
