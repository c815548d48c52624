"""Checks of plain arguments."""

import math
import numbers
from typing import Any

LARGEST_FLOAT32 = 3.4028234e38


def integer(name: str, value: Any, least: int = 0, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not least <= int(value) <= most:
        limits = f"at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be {limits}, not {value}")
    return int(value)


def number(name: str, value: Any, interval: str = "[0, inf)") -> float:
    """`interval` is written as in mathematics: "(0, 1]" leaves out 0."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    x = float(value)
    low, high = map(float, interval[1:-1].split(","))
    at_closed_end = (x == low and interval[0] == "[") or (x == high and interval[-1] == "]")
    if not (low < x < high or at_closed_end):
        raise ValueError(f"{name} must be in {interval}, not {value}")
    if LARGEST_FLOAT32 < abs(x) < math.inf:
        raise ValueError(f"{name} must fit in float32, and {value} does not")
    return x
