"""Whole commands, from start to exit, on small and large inputs."""

import gzip
import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.cost.engine import RECORDING, multiplied, whole_pages
from tests.support.places import DATA, KVGAUGE, ROOT

_COUNTER = re.compile(r"^(vllm:\w+_(?:total|count|sum|bucket)\{.*\}) (\S+)$", re.MULTILINE)


def measure(*arguments: object, runs: int = 5) -> tuple[float, float]:
    """The least seconds of some runs, and the peak MiB."""
    best = float("inf")
    with tempfile.NamedTemporaryFile("r") as peak:
        for _ in range(runs):
            began = time.perf_counter()
            # GNU time, since a child's peak as Python sees it includes the parent's before the exec.
            command = ["time", "--format=%M", f"--output={peak.name}", KVGAUGE, *map(str, arguments)]
            subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
            best = min(best, time.perf_counter() - began)
        return best, int(peak.read()) / 1024


def write_long_recording(path: Path, seconds: int) -> None:
    """The real run again and again, with counters that go on rising."""
    pages = whole_pages()
    first, last = (dict(_COUNTER.findall(page)) for page in (pages[0], pages[-1]))
    gains = {series: float(last[series]) - float(first[series]) for series in first}
    parts = [_COUNTER.split(page) for page in pages]
    with gzip.open(path, "wt", compresslevel=1) as file:
        for t in range(seconds):
            lap, index = divmod(t, len(pages))
            pieces = parts[index][:]
            pieces[2::3] = [f" {float(v) + lap * gains[s]}" for s, v in zip(pieces[1::3], pieces[2::3], strict=True)]
            file.write(json.dumps({"t": t, "status": 200, "body": "".join(pieces)}) + os.linesep)


def timings(long_seconds: int) -> Iterator[tuple[str, float, float]]:
    with tempfile.TemporaryDirectory() as scratch:
        page, large, long = (Path(scratch, name) for name in ("page.prom", "large.prom", "long.jsonl.gz"))
        page.write_text(whole_pages()[60])
        large.write_text(multiplied(page.read_text(), 64, 1))
        write_long_recording(long, long_seconds)
        model = DATA / "pools" / "llama-3.1-8b.json"
        yield "`--help`", *measure("--help")
        yield "`check-config`", *measure("check-config", ROOT / "config" / "kvgauge.example.yaml")
        yield "`inspect FILE`", *measure("inspect", page)
        yield "`inspect FILE`, 64 ranks", *measure("inspect", large)
        yield "`plan --model`", *measure("plan", "--model", model, "--context", "8k", "--kv-memory", "40GiB")
        for form in ("table", "openmetrics"):
            yield f"`replay --format {form}`, 130 s", *measure("replay", RECORDING, "--format", form)
            yield f"`replay --format {form}`, {long_seconds:,} s", *measure("replay", long, "--format", form, runs=1)
