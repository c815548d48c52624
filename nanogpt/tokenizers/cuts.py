"""Where a text can be cut, so that its parts encode to the same tokens as the whole."""

from collections.abc import Callable

CUT_CONTEXT = 128  # characters on each side of a cut that is tried


def try_cut(encode: Callable[[str], list[int]], text: str, at: int) -> int | None:
    """Where the next part begins if one ends here, or None if that would change a token."""
    left, right = text[at - CUT_CONTEXT : at], text[at : at + CUT_CONTEXT]
    for skip in (0, 1):  # some tokenisers put a space before each text themselves
        if encode(left) + encode(right[skip:]) == encode(left + right):
            return at + skip
    return None
