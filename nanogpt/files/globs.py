"""Choosing tensors by name."""

import fnmatch
import reprlib
from collections.abc import Iterable

lazy import bracex

MAX_GLOB_LENGTH = 512
MAX_PATTERNS = 1024  # from the braces of one glob
MAX_TOTAL_LENGTH = 1 << 15


def select_tensors(globs: str | Iterable[str], names: Iterable[str]) -> list[str]:
    """The names that any of the globs matches as a whole, in their own order.

    A glob may use `*`, `?`, `[02]`, `[^02]` and `{a,b}`. One that starts with `!` matches every
    name that the rest of it does not; it takes nothing away from what other globs match.
    """
    names = list(names)
    selected: set[str] = set()
    for glob, patterns in expand_globs([globs] if isinstance(globs, str) else globs).items():
        matches = {name for name in names if any(fnmatch.fnmatchcase(name, p) for p in patterns)}
        negated = (len(glob) - len(glob.lstrip("!"))) % 2
        selected |= set(names) - matches if negated else matches
    return [name for name in names if name in selected]


def expand_globs(globs: Iterable[str]) -> dict[str, list[str]]:
    """Each distinct glob's patterns. Raises ValueError if together they would be slow to match."""
    expanded: dict[str, list[str]] = {}
    characters = 0
    for glob in globs:
        if not isinstance(glob, str):
            raise TypeError(f"a glob must be a str, not {reprlib.repr(glob)}")
        if glob not in expanded:
            expanded[glob] = _expand(glob.lstrip("!"))
            characters += len(glob) + sum(len(pattern) + 1 for pattern in expanded[glob])
        if characters > MAX_TOTAL_LENGTH:
            raise ValueError(f"the globs expand to over {MAX_TOTAL_LENGTH} characters")
    return expanded


def _expand(glob: str) -> list[str]:
    """Patterns for fnmatch, which has no braces but, unlike other matchers, never backtracks."""
    if len(glob) > MAX_GLOB_LENGTH:
        raise ValueError(f"the glob {reprlib.repr(glob)} is over {MAX_GLOB_LENGTH} characters long")
    if "(" in glob:
        raise ValueError(f"the glob {glob!r} has parentheses; write alternatives as {{a,b}}")
    pattern = glob.replace("[^", "[!")
    if "{" not in pattern:
        return [pattern]
    try:
        return bracex.expand(pattern, limit=MAX_PATTERNS)
    except bracex.ExpansionLimitException, RecursionError:
        raise ValueError(f"the glob {glob!r} makes more than {MAX_PATTERNS} patterns") from None
