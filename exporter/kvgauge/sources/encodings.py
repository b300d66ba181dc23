"""Text files as people save them."""

import codecs
import io
from gzip import GzipFile
from typing import BinaryIO


def as_text(file: BinaryIO | GzipFile, start: bytes) -> io.TextIOWrapper:
    """Reads UTF-8, or the UTF-16 that PowerShell's `>` writes. `start` is the file's first bytes."""
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif start[:4].count(0) == 2 and start[0] != start[1]:  # two ASCII characters with no byte order mark
        encoding = "utf-16-le" if start[0] else "utf-16-be"
    else:
        encoding = "utf-8-sig"
    return io.TextIOWrapper(file, encoding, errors="replace")
