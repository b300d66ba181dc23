import argparse
import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

from kvgauge import settings


def configure(parser: argparse.ArgumentParser) -> None:
    settings.add_flags(parser, settings.FLAGS)
    parser.epilog = "Each flag is also a variable, as KVGAUGE_ENGINE_URL. KVGAUGE_TOKEN holds a bearer token."


def run(options: argparse.Namespace) -> None:
    chosen = settings.load(options)
    with _lean_imports():
        from kvgauge.sidecar import run_sidecar
    run_sidecar(chosen)


@contextmanager
def _lean_imports() -> Iterator[None]:
    """Spares the sidecar's start two things that cost time and memory for nothing."""
    # On import, aiohttp loads the system's certificates twice, for defaults that kvgauge never uses.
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
