"""Writing .tza files; csrc/models/tza.c reads them.

The format has no place for what a network was trained on. That goes in a *note*, in the padding
between the header and the first tensor, where no other reader looks.
"""

import re
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

HEADER = struct.Struct("<HBBQ")  # magic number, major and minor version, where the table is
ALIGNMENT = 64


def can_hold(array: NDArray[Any]) -> bool:
    return bool(np.abs(array).max() <= np.finfo(np.float16).max)


def encode(arrays: Mapping[str, NDArray[Any]], note: str | None) -> bytes:
    """In float16, the only type in which Intel's library takes weights."""
    file = bytearray(HEADER.size) + (f"nanogpt:{note}\0".encode() if note else b"")
    table = struct.pack("<I", len(arrays))
    for name, array in arrays.items():
        if not can_hold(array):
            raise ValueError(f"{name} reaches {np.abs(array).max():g}, which float16 cannot hold")
        file += bytes(-len(file) % ALIGNMENT)
        table += struct.pack("<H", len(name)) + name.encode()
        table += struct.pack(f"<B{array.ndim}I", array.ndim, *array.shape)
        table += (b"x" if array.ndim == 1 else b"oihw") + struct.pack("<cQ", b"h", len(file))
        file += array.astype("<f2").tobytes()
    HEADER.pack_into(file, 0, 0x41D7, 2, 0, len(file))
    return bytes(file + table)


def note_in(file: bytes) -> str | None:
    found = re.match(rb"nanogpt:(\w+)\0", file[HEADER.size : ALIGNMENT])
    return found[1].decode() if found else None
