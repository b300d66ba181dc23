"""Text files as people save them."""

import codecs
import io
from gzip import GzipFile
from typing import BinaryIO


def as_text(file: BinaryIO | GzipFile, start: bytes) -> io.TextIOWrapper:
    """Reads UTF-8, or the UTF-16 that PowerShell's `>` writes. `start` is the file's first bytes."""
    encoding = "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    return io.TextIOWrapper(file, encoding, errors="replace")
