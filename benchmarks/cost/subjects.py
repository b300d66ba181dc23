"""The processes under measurement, each beside a stand-in engine of its own."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from json import loads
from pathlib import Path

import psutil

from tests.support.places import KVGAUGE, free_port


@dataclass
class Subject:
    process: psutil.Process
    port: int
    path: str
    engine_port: int
    start_seconds: float = 0

    def __post_init__(self) -> None:
        self._connection = HTTPConnection("127.0.0.1", self.port, timeout=40)

    def scrape(self, path: str | None = None) -> float:
        """Seconds for one answer, on a connection that is kept while the server keeps it."""
        for last_try in (False, True):
            began = time.perf_counter()
            try:
                self._connection.request("GET", path or self.path)
                self._connection.getresponse().read()
                break
            except OSError:
                self._connection.close()
                if last_try:
                    raise
        return time.perf_counter() - began

    def engine(self, query: str = "") -> dict:
        connection = HTTPConnection("127.0.0.1", self.engine_port)
        connection.request("GET", f"/control?{query}")
        return loads(connection.getresponse().read())

    @property
    def cpu(self) -> float:
        """Seconds, from the scheduler's nanosecond count: clock ticks are too coarse."""
        tasks = Path(f"/proc/{self.process.pid}/task").glob("*/schedstat")
        return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9

    @property
    def mebibytes(self) -> float:
        return self.process.memory_info().rss / 2**20


@contextmanager
def running(name: str, program: str = KVGAUGE, ranks: int = 1, models: int = 1) -> Iterator[Subject]:
    """The subject has the last core to itself; its engine shares the first with the load."""
    port, engine_port, cores = free_port(), free_port(), sorted(os.sched_getaffinity(0))
    url = f"http://127.0.0.1:{engine_port}"
    with ExitStack() as stack:

        def start(core: int, *command: object, **variables: str) -> psutil.Popen:
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            process = psutil.Popen(
                ["taskset", "-c", str(core), *map(str, command)], env=os.environ | variables, **quiet
            )
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        start(cores[0], sys.executable, "-m", "benchmarks.cost.engine", engine_port, ranks, models)
        _await(Subject(None, engine_port, "/control", engine_port))
        began = time.perf_counter()
        if name == "AIBrix":
            process = start(
                cores[-1],
                *(program, "--host", "127.0.0.1", "--port", port),
                INFERENCE_ENGINE="vllm",
                INFERENCE_ENGINE_ENDPOINT=url,
                AIBRIX_MODEL_RUNTIME_MOCK="1",
                PROMETHEUS_MULTIPROC_DIR=stack.enter_context(tempfile.TemporaryDirectory()),
            )
        elif name == "floor":
            process = start(cores[-1], Path(program).with_name("python"), "-m", "benchmarks.cost.floor", url, port)
        else:
            process = start(cores[-1], program, "serve", "--engine-url", url, "--listen", f"127.0.0.1:{port}")
        subject = Subject(process, port, "/metrics/" if name == "AIBrix" else "/metrics", engine_port)
        _await(subject)
        subject.start_seconds = time.perf_counter() - began
        yield subject


def _await(subject: Subject) -> None:
    for _ in range(20_000):
        with suppress(OSError):
            subject.scrape()
            return
        time.sleep(0.003)
    raise SystemExit(f"nothing came up on port {subject.port}")
