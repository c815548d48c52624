"""Libraries that only some features need."""

import importlib
from typing import Any

from .errors import MissingExtraError


def require(module: str, extra: str) -> Any:
    """Imports a module that `pip install nanogpt[extra]` provides, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this needs {error.name}, which is not installed: pip install 'nanogpt[{extra}]'"
        ) from error
