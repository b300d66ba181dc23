"""A real engine, and clients that load it.

It needs prefix caching, a context of 1,024 tokens, and to be small enough for 96 clients to overload.
"""

import random
import shlex
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx

from tests.support.processes import eventually


def tokens(count):
    return random.choices(range(300, 1000), k=count)


class Engine:
    def __init__(self, url, command=None):
        self.url, self.command = url, command
        self._http = httpx.Client(base_url=url, trust_env=False, timeout=300)

    def __enter__(self):
        if self.command:
            self.start()
        self._model = self._http.get("/v1/models").json()["data"][0]["id"]
        return self

    def __exit__(self, *_):
        self._http.close()
        if self.command:
            self.stop()

    def start(self):
        self._process = subprocess.Popen([*shlex.split(self.command), "--port", str(self._http.base_url.port)])
        eventually(lambda: self._process.poll() is not None or self._http.get("/health").is_success, 900)
        assert self._process.poll() is None, "the engine exited; its output is below"

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def complete(self, prompt, output, rank=None):
        """Gives the usage that the engine reported. Only vLLM can be asked for a rank."""
        body = {"model": self._model, "prompt": prompt, "max_tokens": output, "ignore_eos": True, "temperature": 0}
        headers = {} if rank is None else {"X-data-parallel-rank": str(rank)}
        return self._http.post("/v1/completions", json=body, headers=headers).raise_for_status().json()["usage"]

    @contextmanager
    def clients(self, count, *, own, output, shared=0, pause=0, rank=None):
        """Sends requests until the block ends, and gives the usage of each."""
        stop, usages, prefix = threading.Event(), [], tokens(shared)

        def client():
            while not stop.wait(pause):
                usages.append(self.complete(prefix + tokens(own), output, rank))

        with ThreadPoolExecutor(count) as pool:
            running = [pool.submit(client) for _ in range(count)]
            try:
                yield usages
            finally:
                stop.set()
        for future in running:
            future.result()


def cached_tokens(usages):
    return sum((usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0) for usage in usages)
