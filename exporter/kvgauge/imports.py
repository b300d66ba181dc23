"""Most of a command's start goes to importing libraries. This spares it what kvgauge has no use for."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lean() -> Iterator[None]:
    # httpx would load its own command line, and with it click, rich and pygments.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    # aiohttp would load the system's certificates twice, for defaults that are never used here.
    certificates = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    # What is imported lives for ever, so the collector need not look through it, now or later.
    gc.disable()
    yield
    gc.freeze()
    gc.enable()
    del os.environ["SSL_CERT_FILE"]
    if certificates is not None:
        os.environ["SSL_CERT_FILE"] = certificates
