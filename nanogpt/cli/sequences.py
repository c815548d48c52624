"""The files of each frame of a sequence, from the names, folders and patterns that a user gives."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..files import check_writable
from ..image_files.files import SUFFIXES, format_of

_NAME, _NUMBER = "{name}", re.compile("##+")


class FramePaths(NamedTuple):
    image: Path
    albedo: Path | None
    normal: Path | None
    output: Path


def _is_pattern(text: str) -> bool:
    return (_NAME in text or bool(_NUMBER.search(text))) and not Path(text).exists()


def _expand(text: str) -> list[Path]:
    """Wildcards are expanded here too, since the shells of Windows leave that to the program."""
    path = Path(text)
    if path.is_dir():
        found = [x for x in path.iterdir() if x.suffix.lower() in SUFFIXES and x.name[0] != "."]
    elif path.exists() or not re.search(r"[*?]|##", text):
        return [path]
    else:
        wildcards = _NUMBER.sub(lambda run: "[0-9]" * len(run[0]), text.replace("[", "[[]"))
        found = [Path(name) for name in glob.glob(wildcards)]  # noqa: PTH207 (it may be absolute)
    if not found:
        raise ValueError(f"{text}: there are no images there")
    return sorted(found)


def _fill(pattern: str, image: Path) -> Path:
    def number(run: re.Match[str]) -> str:
        if not (numbers := re.findall("[0-9]+", image.stem)):
            raise ValueError(f"the name of {image} has no frame number to put in {pattern}")
        return f"{int(numbers[-1]):0{len(run[0])}}"

    return Path(_NUMBER.sub(number, pattern).replace(_NAME, image.stem))


def _guides(option: str, given: Sequence[str], images: list[Path]) -> Sequence[Path | None]:
    if not given:
        return [None] * len(images)
    if len(given) not in (1, len(images)):
        raise ValueError(
            f"there are {len(images)} images, and {option} is given {len(given)} times"
        )
    texts = given if len(given) > 1 else list(given) * len(images)
    return [
        _for_frame(text, image, Path(text).is_dir())
        for text, image in zip(texts, images, strict=True)
    ]


def _for_frame(text: str, image: Path, is_folder: bool) -> Path:
    if is_folder:
        return Path(text, image.name)
    return _fill(text, image) if _is_pattern(text) else Path(text)


def _identity(path: Path) -> object:
    """Equal for two names of one file, also where the file system ignores case."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def _check_distinct(frames: list[FramePaths], may_replace: bool) -> None:
    inputs = {_identity(path) for frame in frames for path in frame[:3] if path}
    writers: dict[object, Path] = {}
    for frame in frames:
        output = _identity(frame.output)
        if output in writers:
            raise ValueError(
                f"{writers[output]} and {frame.image} would both be written to {frame.output}: "
                f"give -o a folder, or a pattern such as clean/{_NAME}.png or clean/####.png"
            )
        if output in inputs and not may_replace:
            raise ValueError(f"{frame.output} is an input: choose another output, or --in-place")
        writers[output] = frame.image


def plan(
    inputs: Sequence[str], albedos: Sequence[str], normals: Sequence[str], output: str | None
) -> list[FramePaths]:
    """Frames whose outputs can be written. With no `output`, they replace their images."""
    images = [path for text in inputs for path in _expand(text)]
    if output is None:
        outputs, is_named = images, True
    else:
        is_folder = Path(output).is_dir() or output.endswith(("/", os.sep))
        is_folder = is_folder or not (Path(output).suffix or _is_pattern(output))
        outputs = [_for_frame(output, image, is_folder) for image in images]
        is_named = not is_folder and not _is_pattern(output)
    guides = _guides("--albedo", albedos, images), _guides("--normal", normals, images)
    frames = list(map(FramePaths, images, *guides, outputs, strict=True))
    _check_distinct(frames, may_replace=is_named)
    for path in outputs:
        format_of(path)
    for path in outputs:
        if not is_named:
            path.parent.mkdir(parents=True, exist_ok=True)
        check_writable(path)
    return frames
