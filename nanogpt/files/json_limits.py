"""JSON within limits, which hold when writing too, so that what is saved can be opened."""

import json
import os
from typing import Any

import numpy as np

from ..errors import FormatError

MAX_JSON_BYTES = 32 << 20
MAX_JSON_VALUES = 1_500_000
MAX_JSON_DEPTH = 64
_TOO_DEEP = f"is nested too deeply, over {MAX_JSON_DEPTH} levels"
_NOT_MARKS = bytes(set(range(256)) - set(b'"[]{}'))


def decode_json(name: str, data: bytes) -> dict[str, Any]:
    check_size(name, data)
    try:
        text = data.decode(json.detect_encoding(data), "surrogatepass")
        if _is_too_deep(text.encode(errors="replace")):
            raise FormatError(f"{name} {_TOO_DEEP}")
        value = json.loads(text)
    except ValueError as error:
        raise FormatError(f"{name} is not JSON: {error}") from error
    if not isinstance(value, dict):
        raise FormatError(f"{name} must hold an object, not a {type(value).__name__}")
    return value


def check_size(name: str, data: bytes) -> bytes:
    """Parsing takes time and memory by the value, and each but the first follows one of , [ {."""
    if len(data) > MAX_JSON_BYTES:
        raise ValueError(f"{name} has too many bytes, over the limit of {MAX_JSON_BYTES}")
    if (values := sum(map(data.count, b",[{"))) > MAX_JSON_VALUES:
        raise ValueError(f"{name} has about {values} values, over the limit of {MAX_JSON_VALUES}")
    return data


def _is_too_deep(data: bytes) -> bool:
    """For UTF-8. The parser's own limit depends on the stack, and is reached only slowly."""
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(bytes.maketrans(b"{}", b"[]"), _NOT_MARKS), "S1")
    brackets = marks[~np.logical_xor.accumulate(marks == b'"') & (marks != b'"')]
    steps = 2 * (brackets[: 2 * MAX_JSON_VALUES] == b"[") - 1
    return bool(np.cumsum(steps).max(initial=0) > MAX_JSON_DEPTH)


def encode_json(name: str, value: object) -> bytes:
    """JSON that a browser and `Members.json` can parse: NaN and the infinities become null."""
    finite = json.loads(json.dumps(value, default=_plain), parse_constant=lambda _: None)
    data = check_size(name, json.dumps(finite).encode())
    if _is_too_deep(data):
        raise ValueError(f"{name} {_TOO_DEEP}")
    return data


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{value!r} cannot be saved as JSON")
