"""LoRA adapters in files: beside their model, or alone."""

import os
import re
from collections.abc import Mapping
from typing import Any

from ..errors import FormatError, warn
from .globs import expand_globs
from .json_limits import encode_json
from .model_file import Adapter, Tensors, lora_names, some
from .sources import Source, open_source
from .tensors import decode_tensors, encode_tensors
from .zips import write_zip

ADAPTER_TYPE = "nanogpt-adapter"
MAX_ADAPTERS = 256
UNNAMED = "default"
_LORA_TENSOR = re.compile(r"([a-z]+_embedding|block_\d+_[a-zA-Z]+)(?:_(.*))?_lora[AB]", re.DOTALL)


def write_adapter(
    path: str | os.PathLike[str], name: str, adapter: Adapter, *, dtype: str = "float32"
) -> None:
    """Saves one adapter without its model, atomically."""
    settings = {"model_type": ADAPTER_TYPE, **adapter_settings({name: adapter}, name)}
    members = {
        "config.json": encode_json("config.json", settings),
        "model.safetensors": encode_tensors(adapter.named_tensors(name), dtype),
    }
    write_zip(path, members)


def read_adapter(source: Source, name: str | None = None) -> tuple[str, Adapter]:
    """An adapter and its name, from its own file or a model's. No reference is followed.

    Args:
        name: Which one. By default the attached one, or else the only one.

    `Adapter.check` tells whether it fits a given model.
    """
    with open_source(source) as members:
        tensors = decode_tensors(members.read("model.safetensors"))
        adapters, attached = take_adapters(members.json("config.json"), tensors, {})
        if not adapters:
            raise FormatError("there is no adapter in it")
    if name is None:
        name = next(iter(adapters)) if len(adapters) == 1 else attached
    if name is None or name not in adapters:
        raise ValueError(f"name must be one of {list(adapters)}, not {name!r}")
    return name, adapters[name]


def adapter_settings(adapters: Mapping[str, Adapter], attached: str | None) -> dict[str, Any]:
    """The adapters' part of config.json."""
    _check_limits(adapters)
    described = {
        name: {"rank": adapter.rank, "alpha": adapter.alpha, "variables": adapter.variables}
        for name, adapter in adapters.items()
    }
    settings: dict[str, Any] = {"loraConfig": described} if described else {}
    return settings if attached is None else {**settings, "loraName": attached}


def take_adapters(
    settings: Mapping[str, Any], tensors: Tensors, inherited: Mapping[str, Adapter]
) -> tuple[dict[str, Adapter], str | None]:
    """Moves the LoRA tensors out of `tensors`, into the adapters that config.json describes.

    Returns them, laid over the inherited ones, and the name of the attached one.
    """
    described, attached = settings.get("loraConfig") or {}, settings.get("loraName")
    if not isinstance(described, dict):
        raise FormatError("loraConfig must be an object")
    if isinstance(described.get("rank"), int | float):  # releases 0.13 to 0.15
        described, attached = {UNNAMED: described}, UNNAMED
    found = _take_tensors(tensors)
    empty = [name for name in described if name not in found and name not in inherited]
    orphans = [name for name in found if name not in described]
    if len(empty) == len(orphans) == 1:  # the browser library renames adapters but not tensors
        found[empty.pop()] = found.pop(orphans.pop())
    if attached in empty:
        raise FormatError(f"the tensors of the attached adapter {attached!r} are missing")
    if empty:
        warn(UserWarning(f"adapters that were saved without tensors are left out: {some(empty)}"))
    if orphans:
        warn(UserWarning(f"adapters that were saved without alpha are left out: {some(orphans)}"))

    adapters = dict(inherited)
    for name, description in described.items():
        if name in found or name in inherited:
            adapters[name] = _adapter(name, description, found.get(name, {}), inherited.get(name))
    _check_limits(adapters)
    return adapters, attached


def _check_limits(adapters: Mapping[str, Adapter]) -> None:
    if len(adapters) > MAX_ADAPTERS:
        raise ValueError(f"a file holds at most {MAX_ADAPTERS} adapters, not {len(adapters)}")
    expand_globs(glob for adapter in adapters.values() for glob in adapter.variables)


def _take_tensors(tensors: Tensors) -> dict[str, dict[str, Tensors]]:
    """The LoRA tensors by adapter, then by the name of their W, then by "A" or "B"."""
    found: dict[str, dict[str, Tensors]] = {}
    for key in list(tensors):
        if match := _LORA_TENSOR.fullmatch(key):
            name = UNNAMED if match[2] is None else match[2]
            found.setdefault(name, {}).setdefault(match[1], {})[key[-1]] = tensors.pop(key)
    return found


def _adapter(
    name: str, description: object, found: Mapping[str, Tensors], inherited: Adapter | None
) -> Adapter:
    match description:
        case {"rank": rank, "alpha": alpha, "variables": variables}:
            adapter = Adapter(rank, alpha, variables)
        case _:
            raise FormatError(f"the adapter {name!r} must have a rank, an alpha and variables")
    if inherited and (inherited.rank, inherited.variables) == (rank, variables):
        adapter.tensors.update(inherited.tensors)
    for w in sorted(found):
        pair = dict(zip("AB", adapter.tensors.get(w, ()), strict=False)) | found[w]
        if len(pair) < 2:
            raise FormatError(f"one of the tensors {some(lora_names(w, name))} is missing")
        adapter.tensors[w] = pair["A"], pair["B"]
    return adapter
