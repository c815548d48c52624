"""Where things that can be made again are kept between runs."""

import os
from pathlib import Path

lazy import platformdirs

CACHE_VARIABLE = "NANOGPT_CACHE"


def cache_folder() -> Path:
    """It may not exist yet."""
    chosen = os.environ.get(CACHE_VARIABLE)
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("nanogpt")
