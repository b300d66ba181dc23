"""The status page of a recording, served by the real routes and opened in a real Chromium."""

import asyncio
import threading
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from kvgauge.outputs.routes import Routes
from kvgauge.pipeline import Monitor
from kvgauge.settings import Settings
from kvgauge.sidecar import listening
from kvgauge.sources.recording import read_recording
from tests.support.pages import RECORDINGS
from tests.support.places import program


@contextmanager
def chromium():
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@contextmanager
def paused_at(name, seconds, target="127.0.0.1:8000"):
    """The URL of a sidecar that has read a recording up to this moment."""
    settings = Settings(listen="127.0.0.1:0")
    monitor = Monitor(target, settings)
    routes = Routes([monitor])
    for scrape in read_recording(RECORDINGS / name / "scrapes.jsonl.gz"):
        if scrape.t <= seconds:
            routes.changed(monitor.observe(scrape))

    loop, server = asyncio.new_event_loop(), listening(routes, settings)
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield asyncio.run_coroutine_threadsafe(server.__aenter__(), loop).result()
    finally:
        asyncio.run_coroutine_threadsafe(server.__aexit__(None, None, None), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
