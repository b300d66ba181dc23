"""Starting real servers and waiting for them."""

import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import httpx


def wait_for(probe, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.2)
    return result


@contextmanager
def running(command, *arguments, logs):
    with (logs / f"{Path(command).name}.log").open("w") as log:
        process = subprocess.Popen([command, *arguments], stdout=log, stderr=log)
    try:
        yield
    finally:
        process.terminate()
        process.wait()


def fetch(url):
    """The body of a successful answer, else an empty one."""
    try:
        response = httpx.get(url, trust_env=False)
    except httpx.TransportError:
        return ""
    return response.text if response.is_success else ""
