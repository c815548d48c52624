"""Choosing tensors by name."""

import fnmatch
import reprlib
from collections.abc import Iterable

MAX_PATTERNS = 4096  # after braces are expanded
MAX_GLOB_LENGTH = 512


def select_tensors(globs: str | Iterable[str], names: Iterable[str]) -> list[str]:
    """The names that any of the globs matches as a whole, in their own order.

    A glob may use `*`, `?`, `[02]`, `[^02]` and `{a,b}`. One that starts with `!` matches every
    name that the rest of it does not; it takes nothing away from what other globs match.
    """
    names = list(names)
    selected: set[str] = set()
    budget = MAX_PATTERNS
    for glob in [globs] if isinstance(globs, str) else globs:
        if not isinstance(glob, str):
            raise TypeError(f"a glob must be a str, not {reprlib.repr(glob)}")
        body = glob.lstrip("!")
        patterns = _expand(body)
        budget -= max(1, len(patterns))
        if budget < 0:
            raise ValueError(f"the globs make more than {MAX_PATTERNS} patterns")
        matches = {name for pattern in patterns for name in _matching(pattern, names)}
        negated = (len(glob) - len(body)) % 2
        selected |= set(names) - matches if negated else matches
    return [name for name in names if name in selected]


def _matching(pattern: str, names: list[str]) -> list[str]:
    return [name for name in names if fnmatch.fnmatchcase(name, pattern)]


def _expand(glob: str) -> list[str]:
    """Patterns for fnmatch, which has no braces but, unlike other matchers, never backtracks."""
    if len(glob) > MAX_GLOB_LENGTH:
        raise ValueError(f"the glob {reprlib.repr(glob)} is over {MAX_GLOB_LENGTH} characters long")
    if "(" in glob:
        raise ValueError(f"the glob {glob!r} has parentheses; write alternatives as {{a,b}}")
    pattern = glob.replace("[^", "[!")
    if "{" not in pattern:
        return [pattern]
    import bracex

    try:
        return bracex.expand(pattern, limit=MAX_PATTERNS)
    except (bracex.ExpansionLimitException, RecursionError):
        raise ValueError(f"the glob {glob!r} makes more than {MAX_PATTERNS} patterns") from None
