"""The named parts of a model, in a zip or a folder, read with limits as they are untrusted."""

import contextlib
import io
import os
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import FormatError
from .json_limits import MAX_JSON_BYTES, check_size, decode_json

MODEL_MEMBERS = frozenset(
    {
        "config.json",
        "meta.json",
        "manifest.json",
        "model.safetensors",
        "tokeniser.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
        "generation_config.json",
        "chat_template.jinja",
    }
)
SHARD_INDEX = "model.safetensors.index.json"
MOMENTS, SETTINGS = "optimizer.safetensors", "optimizer_config.json"
LOG, RUN, BEST = "training_log.json", "training_run.json", "best.safetensors"
TRAINING_MEMBERS = MOMENTS, SETTINGS, LOG, RUN, BEST  # of a checkpoint


@dataclass
class Members:
    """Files by name.

    Attributes:
        fetch: Reads so many bytes of a member at most, or all of it for -1.
        listing: Every name in a zip. A folder gives none, as it may hold files of other owners.
    """

    names: Container[str]
    fetch: Callable[[str, int], bytes]
    listing: tuple[str, ...] = ()

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def read(self, name: str, most: int = -1) -> bytes:
        if name not in self.names:
            raise FormatError(f"{name!r} is missing")
        return self.fetch(name, most)

    def text(self, name: str) -> str:
        data = check_size(name, self.read(name, MAX_JSON_BYTES + 1))
        with blame(name):
            return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()

    def json(self, name: str, *, optional: bool = False) -> dict[str, Any]:
        """A member that holds a JSON object. An optional one that is missing is empty."""
        if optional and name not in self.names:
            return {}
        return decode_json(name, self.read(name, MAX_JSON_BYTES + 1))


@contextlib.contextmanager
def blame(label: str) -> Iterator[None]:
    """Makes a value that a file got wrong a FormatError, and puts the file's name before it."""
    try:
        yield
    except (FormatError, ValueError, TypeError, OverflowError) as error:
        raise FormatError(f"{label}: {error}") from error


def folder_members(folder: Path) -> Members:
    names = {path.name for path in folder.iterdir() if path.is_file()}
    return Members(names, partial(read_from, folder))


def read_from(folder: Path, name: str, most: int) -> bytes:
    with (folder / name).open("rb") as file:
        return file.read(min(most, os.fstat(file.fileno()).st_size))
