"""Reading a model in any of its forms."""

import dataclasses
import math
from typing import Any

import numpy as np

from ..errors import Error, FormatError
from . import configs, huggingface
from .adapters import ADAPTER_TYPE, take_adapters
from .members import MODEL_MEMBERS, TRAINING_MEMBERS, Members
from .model_file import ModelFile, Tensors
from .sources import Source, is_remote_name, open_remote, open_source, remote_name
from .tensors import decode_tensors
from .vocabularies import read_tokenizer

MAX_REFERENCES = 8
_MODES = {"untrained": "untrained", "pretrained": "completion", "finetuned": "conversational"}


def read_model(source: Source, *, allow_remote: bool = False) -> ModelFile:
    """Reads a model into host memory.

    Args:
        source: A zip or a folder, a zip's bytes or http(s) URL, or a Hugging Face `owner/name`.
        allow_remote: Whether a local file may have the model that it refers to downloaded.

    Raises:
        FormatError: It is not a model, is damaged, or needs something that is not implemented.
        DownloadError: A URL or a repository could not be fetched.
    """
    if name := remote_name(source):
        return read_remote(name)
    with open_source(source) as members:
        return _read(members, allow_remote, ())


def read_remote(name: str, visited: tuple[str, ...] = ()) -> ModelFile:
    """Reads a URL or a repository, to which the `visited` ones have referred in turn."""
    if name in visited:
        raise FormatError(f"the references go round in a cycle, back to {name}")
    if len(visited) > MAX_REFERENCES:
        raise FormatError(f"there are more than {MAX_REFERENCES} references in a row")
    with open_remote(name) as members:
        return dataclasses.replace(_read(members, True, (*visited, name)), source=name)


def _read(members: Members, allow_remote: bool, visited: tuple[str, ...]) -> ModelFile:
    meta = members.json("meta.json", optional=True)
    if reference := meta.pop("reference", None):
        model = _lay_over(_read_base(reference, allow_remote, visited), members)
    elif "manifest.json" in members:
        model = _read_manifest(members)
    else:
        model = _read_complete(members)
    if "phase" in meta and str(meta["phase"]) in _MODES:  # release 0.15
        meta.setdefault("mode", _MODES[meta["phase"]])
    model.meta.update(meta)
    model.check()
    model.tensors = {name: model.tensors[name] for name in model.config.tensor_shapes()}
    if model.tokenizer:
        model.tokenizer = model.tokenizer.padded(model.config.vocab_size)
    return model


def _read_complete(members: Members) -> ModelFile:
    settings = members.json("config.json")
    model_type = settings.get("model_type")
    if model_type == ADAPTER_TYPE:
        raise FormatError("this is an adapter without its model; load the model and add it to that")
    if model_type in huggingface.MODEL_TYPES:
        return huggingface.read_pretrained(members, settings)
    if model_type not in configs.MODEL_TYPES:
        known = ", ".join((*configs.MODEL_TYPES, *huggingface.MODEL_TYPES))
        raise FormatError(f"model_type {model_type!r} is not implemented; these are: {known}")
    tensors = decode_tensors(members.read("model.safetensors"))
    adapters, attached = take_adapters(settings, tensors, {})
    return ModelFile(
        configs.decode_config(settings, tensors),
        tensors,
        read_tokenizer(members, settings),
        adapters,
        attached,
        extras=_extras(members),
        window_size=settings.get("windowSize"),
    )


def _read_base(reference: object, allow_remote: bool, visited: tuple[str, ...]) -> ModelFile:
    if not isinstance(reference, str) or not is_remote_name(reference):
        raise FormatError(f"the reference {reference!r} is neither an http(s) URL nor a Hub id")
    if not allow_remote:
        raise Error(
            f"this file holds only changes to the model at {reference!r}. To have that "
            "downloaded, pass allow_remote=True (on the command line, --allow-remote)"
        )
    return read_remote(reference, visited)


def _lay_over(base: ModelFile, members: Members) -> ModelFile:
    """The base's architecture and tokeniser, with this file's tensors and adapters."""
    settings = members.json("config.json", optional=True)
    tensors = decode_tensors(members.read("model.safetensors"))
    base.adapters, base.attached = take_adapters(settings, tensors, base.adapters)
    base.tensors.update(tensors)
    base.extras = _extras(members)
    return base


def _read_manifest(members: Members) -> ModelFile:
    """The form that releases up to 0.5 wrote."""
    manifest = members.json("manifest.json")
    specs, settings = manifest.get("weightSpec"), manifest.get("config")
    if not isinstance(specs, dict) or not isinstance(settings, dict):
        raise FormatError("manifest.json must have the objects weightSpec and config")
    if "final_layer_norm" in specs:
        raise FormatError("this is a LayerNorm network of release 0.1, which nothing later can run")
    tensors: Tensors = {name: _manifest_tensor(members, name, spec) for name, spec in specs.items()}
    return ModelFile(
        configs.decode_manifest_config(settings, tensors),
        tensors,
        read_tokenizer(members, settings),
        meta={key: manifest[key] for key in ("name", "meta") if key in manifest},
        extras=_extras(members, frozenset(f"{name}.bin" for name in specs)),
    )


def _manifest_tensor(members: Members, name: str, spec: object) -> Any:
    match spec:
        case [{"shape": [int(), int()] | [int()] as shape}, *_] if min(shape) > 0:
            data, count = members.read(f"{name}.bin"), math.prod(shape)
            if len(data) < 4 * count:
                raise FormatError(f"{name}.bin has {len(data)} bytes, too few for shape {shape}")
            return np.frombuffer(data, "<f4", count).reshape(shape).astype(np.float32)
    raise FormatError(f"manifest.json gives no valid shape for {name!r}")


def _extras(members: Members, used: frozenset[str] = frozenset()) -> dict[str, bytes]:
    names = members.listing or [name for name in TRAINING_MEMBERS if name in members]
    taken = MODEL_MEMBERS | used
    return {name: members.read(name) for name in names if name not in taken}
