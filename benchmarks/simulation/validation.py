"""Sends the requests of real vLLM recordings through the model, and prints the two side by side."""

import argparse
import re
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from statistics import mean, median

from benchmarks.runs import Row, Run
from benchmarks.simulation.machines import CPU
from benchmarks.simulation.recording import capacity
from benchmarks.simulation.server import Server
from benchmarks.simulation.workload import Request, Shape

# Each run with the phase that is compared.
RUNS = {
    "healthy-unique": "busy",
    "healthy-shared-prefix": "busy",
    "bursts": "bursts",
    "overload-kv": "overload",
    "overload-prefill": "overload",
    "overload-slots": "overload",
    "ramp-kv": "ramp-1.40x",
    "ramp-prefill": "ramp-1.40x",
    "cache-thrash": "200-prefixes",
}


@dataclass(frozen=True)
class Figures:
    capacity: float
    first_token: float
    usage: float
    running: float
    waiting: float


def gauge(pages: list[str], name: str) -> float:
    """The mean of a one-rank gauge."""
    return mean(float(re.search(rf"^vllm:{name}{{.*}} (\S+)$", page, re.MULTILINE)[1]) for page in pages)


def compare(recordings: Path, run: str) -> tuple[Figures, Figures]:
    """Real and simulated figures. Capacity is predicted; the rest is replayed at the speed that the core had then."""
    real = Run.load(recordings / f"vllm-0.36.0-{run}")
    about, scrapes, log = real.about, real.scrapes, real.requests
    shapes = {phase["name"]: _shape(phase, about) for phase in about["phases"]}
    phase = real.phase(RUNS[run])
    machine = replace(CPU, pool_tokens=about["kv_pool_tokens"], slots=about["max_concurrent"])
    predicted = capacity(machine, shapes[RUNS[run]])
    measured = _throughput(log) if phase["intent"] == "overload" else about["capacity_rps"]

    random = Random(0)
    server = Server(replace(machine, speed=measured / predicted), random)
    scrapes = [scrape for scrape in scrapes if phase["start"] <= scrape["t"] < phase["end"]]
    pages, replayed = [], []
    for row in sorted(scrapes + log, key=lambda row: row.get("send", row.get("t"))):
        if "body" in row:
            pages.append(server.page(row["t"]))
            continue
        prefix = shapes[row["phase"]].draw(0, random).prefix  # the log does not say which one it was
        request = Request(row["send"], row["prompt_tokens"], row["output_tokens"], prefix)
        server.submit(request)
        if row["phase"] == phase["name"]:
            replayed.append((row["ttft"], request))
    server.run_until(float("inf"))
    return (
        _figures(measured, [ttft for ttft, _ in replayed], [scrape["body"] for scrape in scrapes]),
        _figures(predicted, [request.first_token - request.send for _, request in replayed], pages),
    )


def _shape(phase: Row, about: Row) -> Shape:
    sizes = (phase[key] for key in ("prompt_tokens", "output_tokens", "shared_prefix_tokens", "shared_prefixes"))
    return Shape(*sizes, jitter=about["length_jitter"])


def _throughput(log: list[Row]) -> float:
    """First tokens a second while a queue stood."""
    served = sorted(row["send"] + row["ttft"] for row in log if row["ttft"] > 2)
    return (sum(served[0] < row["send"] + row["ttft"] <= served[-1] for row in log)) / (served[-1] - served[0])


def _figures(capacity: float, first_tokens: list[float], pages: list[str]) -> Figures:
    gauges = (gauge(pages, name) for name in ("kv_cache_usage_perc", "num_requests_running", "num_requests_waiting"))
    return Figures(capacity, median(first_tokens), *gauges)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.simulation.validation", description=__doc__)
    parser.add_argument("recordings", type=Path)
    recordings = parser.parse_args().recordings
    if missing := [run for run in RUNS if not (recordings / f"vllm-0.36.0-{run}").is_dir()]:
        parser.error(f"{recordings} has no folder vllm-0.36.0-{missing[0]}")
    print("| run (real / simulated) | capacity, requests/s | median first token, s | KV usage | running | waiting |")
    print("|---|---|---|---|---|---|")
    for run in RUNS:
        real, simulated = (vars(figures).values() for figures in compare(recordings, run))
        cells = (f"{a:.{n}f} / {b:.{n}f}" for a, b, n in zip(real, simulated, (1, 2, 2, 1, 1), strict=True))
        print(f"| {run} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
