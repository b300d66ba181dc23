"""What a SOURCE argument names."""

import re
from pathlib import Path


def is_url(source: str) -> bool:
    """A bare HOST:PORT is one too, unless a file has that name."""
    return "://" in source or (bool(re.fullmatch(r"\S+:\d+(/.*)?", source)) and not Path(source).exists())
