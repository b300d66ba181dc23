"""Writes the recording of `kvgauge demo reuse` from a real run's pages and KV events: python -m scripts.reuse_demo"""

import gzip

import msgspec

from benchmarks.reuse import runs
from kvgauge.commands.demo import STORIES

RUN = runs.RUNS / "vllm-0.36.0-chat-4096"

if __name__ == "__main__":
    lines = b"".join(msgspec.json.encode(scrape) + b"\n" for scrape in runs.scrapes(RUN))
    STORIES["reuse"].recording.write_bytes(gzip.compress(lines, mtime=0))
