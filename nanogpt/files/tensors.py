"""Arrays to and from the safetensors format."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from ..errors import FormatError
from .model_file import Tensors

MAX_HEADER_BYTES = 8 << 20
_DTYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2", "F64": "<f8", "I32": "<i4"}


def decode_tensors(data: bytes, ignore: tuple[str, ...] = ()) -> Tensors:
    """The tensors of a safetensors file, as float16 if they are stored so and else as float32.

    Those whose names end in one of `ignore` are left out.
    """
    if data.startswith(b"version https://git-lfs"):
        raise FormatError("the tensors are only a Git LFS pointer; fetch them with `git lfs pull`")
    header = int.from_bytes(data[:8], "little")
    if header > MAX_HEADER_BYTES:
        raise FormatError(f"the tensors' header claims {header} bytes, over {MAX_HEADER_BYTES}")
    try:
        entries = safetensors.deserialize(data)  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise FormatError(f"the tensors are damaged: {error}") from error
    tensors = {}
    while entries:  # frees each tensor's bytes as soon as it has been widened
        name, entry = entries.pop()
        if not name.endswith(ignore):
            tensors[name] = _array(name, entry)
    return tensors


def _array(name: str, entry: Mapping[str, Any]) -> NDArray[Any]:
    dtype = entry["dtype"]
    if dtype not in _DTYPES:
        raise FormatError(f"the tensor {name!r} is {dtype}, not one of {', '.join(_DTYPES)}")
    array = np.frombuffer(entry["data"], _DTYPES[dtype]).reshape(entry["shape"])
    if dtype == "BF16":
        return np.left_shift(array, 16, dtype=np.uint32).view(np.float32)
    return array if dtype == "F16" else array.astype(np.float32, copy=False)


def encode_tensors(
    tensors: Mapping[str, NDArray[Any]],
    dtype: str = "float32",
    metadata: dict[str, str] | None = None,
) -> bytes:
    """A safetensors file with every tensor as "float32" or "float16"."""
    if dtype not in ("float32", "float16"):
        raise ValueError(f"dtype must be 'float32' or 'float16', not {dtype!r}")
    stored = {}
    for name, tensor in tensors.items():
        try:
            with np.errstate(over="raise", under="ignore"):
                stored[name] = np.asarray(tensor, dtype, order="C")
        except FloatingPointError:
            largest = np.abs(tensor).max()
            raise ValueError(f"{name} holds {largest:g}, which is too large for {dtype}") from None
    return safetensors.numpy.save(stored, metadata)
