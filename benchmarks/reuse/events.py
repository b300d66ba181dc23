"""The CPU and memory that KV events add to a running sidecar, at 50,000 stored tokens a second and a pool of a million.

Two sidecars watch the same page side by side, one of them with --kv-events. Before the measurement the publisher sends
faster, to fill kvgauge's memory of evicted blocks. Linux only.
"""

import argparse
import random
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from collections import deque
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import msgspec
import psutil
import zmq

POOL, TOKENS_PER_SECOND, STEPS_PER_SECOND = 1_000_000, 50_000, 50
FORMS = {"vllm": 16, "sglang": 1, "sglang-0.5": 1}  # and their block sizes
WARM_UP_SPEEDS = {"vllm": 5, "sglang": 3, "sglang-0.5": 2}  # slow enough not to be dropped as a flood


class Engine:
    """Each step stores one prompt and evicts as much. Every other prompt is one that was evicted before."""

    def __init__(self, form):
        self.form, self.block_size, self.random = form, FORMS[form], random.Random(0)
        self.cached, self.evicted, self.number, self.stored = deque(), deque(maxlen=4000), 0, 0

    def step(self, tokens):
        blocks = tokens // self.block_size
        if self.number % 2 and self.evicted:
            self.evicted.rotate(self.random.randrange(len(self.evicted)))
            hashes = self.evicted.pop()
        else:
            hashes = [self.random.getrandbits(63) for _ in range(blocks)]
        self.cached.append(hashes)
        events = self._stored(hashes)
        if len(self.cached) * tokens > POOL:
            self.evicted.append(self.cached.popleft())
            events = self._removed(self.evicted[-1]) + events
        self.number, self.stored = self.number + 1, self.stored + blocks * self.block_size
        return [b"", (self.number - 1).to_bytes(8, "big"), msgspec.msgpack.encode([time.time(), events, 0])]

    def _stored(self, hashes):
        if self.form == "sglang-0.5":  # an event for each token
            return [["BlockStored", [one], one - 1, [70_000], 1, None, "GPU"] for one in hashes]
        fields = {"block_hashes": hashes, "token_ids": [70_000] * (len(hashes) * self.block_size), "medium": "GPU"}
        return [{"type": "BlockStored", "parent_block_hash": None, "block_size": self.block_size, **fields}]

    def _removed(self, hashes):
        if self.form == "sglang-0.5":
            return [["BlockRemoved", [one], "GPU"] for one in hashes]
        groups = [[one] for one in reversed(hashes)] if self.form == "vllm" else [hashes]
        return [{"type": "BlockRemoved", "block_hashes": group, "medium": "GPU", "group_idx": 0} for group in groups]

    def page(self):
        counts = {
            "prompt_tokens_total": self.stored,
            "prompt_tokens_cached_total": 0,
            "generation_tokens_total": self.number,
            "request_success_total": self.number,
            "kv_cache_usage_perc": 0.5,
            "num_requests_running": 10,
            "num_requests_waiting": 0,
        }
        page = "".join(f'vllm:{name}{{engine="0",model_name="m"}} {value}\n' for name, value in counts.items())
        return f'{page}vllm:cache_config_info{{engine="0",kv_cache_size_tokens="{POOL}"}} 1\n'.encode()


def serving(engine):
    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path == "/metrics" else 404)
            self.end_headers()
            self.wfile.write(engine.page())

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Page)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def sidecar(stack, *flags):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    process = subprocess.Popen(
        [sys.executable, "-m", "kvgauge", "serve", "--listen", address, *flags], stderr=subprocess.DEVNULL
    )
    stack.callback(process.terminate)
    return psutil.Process(process.pid), address


def publish(engine, publisher, seconds, speed):
    began = time.monotonic()
    for step in range(round(seconds * speed * STEPS_PER_SECOND)):
        publisher.send_multipart(engine.step(TOKENS_PER_SECOND // STEPS_PER_SECOND))
        time.sleep(max(began + step / STEPS_PER_SECOND / speed - time.monotonic(), 0))
    return time.monotonic() - began


def peak_mib(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def measure(form, warm_up, seconds):
    engine = Engine(form)
    with ExitStack() as stack:
        publisher = stack.enter_context(zmq.Context.instance().socket(zmq.XPUB))
        publisher.sndhwm = 100_000  # as the engines have it
        port = publisher.bind_to_random_port("tcp://127.0.0.1")
        flags = ("--engine-url", serving(engine))
        (plain, _), (subscribed, address) = (
            sidecar(stack, *flags),
            sidecar(stack, *flags, f"--kv-events=tcp://127.0.0.1:{port}"),
        )
        publisher.recv()  # the subscription
        publish(engine, publisher, warm_up, speed=WARM_UP_SPEEDS[form])
        before = [sum(one.cpu_times()[:2]) for one in (plain, subscribed)]
        took = publish(engine, publisher, seconds, speed=1)
        cpu = [sum(one.cpu_times()[:2]) - start for one, start in zip((plain, subscribed), before, strict=True)]
        page = urllib.request.urlopen(f"http://{address}/metrics").read().decode()
        (ceiling,) = [line.split()[-1] for line in page.splitlines() if 'cache="unlimited"' in line]
        memory = peak_mib(subscribed) - peak_mib(plain)
        print(
            f"{form}: +{(cpu[1] - cpu[0]) / seconds:.2%} of a core, +{memory:.1f} MiB at the peak "
            f"({seconds:g} s of traffic in {took:.0f} s; it found {float(ceiling):.2f} of 0.5 reusable)"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("forms", nargs="*", default=list(FORMS), help=", ".join(FORMS))
    parser.add_argument("--warm-up", type=float, default=100, help="seconds")
    parser.add_argument("--seconds", type=float, default=30)
    options = parser.parse_args()
    for name in options.forms:
        measure(name, options.warm_up, options.seconds)
