"""A real server in the background, with its output in a folder."""

import subprocess
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def running(command, *arguments, logs):
    with (logs / f"{Path(command).name}.log").open("w") as log:
        process = subprocess.Popen([command, *arguments], stdout=log, stderr=log, cwd=logs)
    try:
        yield
    finally:
        process.terminate()
        process.wait()
