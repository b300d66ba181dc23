"""What polling costs a running engine: the same load with and without the sidecar, in alternating rounds.

python -m benchmarks.polling http://127.0.0.1:8000
"""

import argparse
import asyncio
import random
import time
from contextlib import nullcontext
from itertools import pairwise
from statistics import mean, quantiles, stdev

import aiohttp

from tests.support.processes import sidecar

CLIENTS, PROMPT, OUTPUT = 8, 64, 128


async def load(url: str, seconds: float) -> tuple[float, float, float]:
    """Output tokens per second, and the median and 99th percentile of the gaps between them in milliseconds."""
    streams: list[list[float]] = []
    async with aiohttp.ClientSession(url) as http:
        model = (await (await http.get("/v1/models")).json())["data"][0]["id"]
        start = time.perf_counter() + 2  # after a warm-up

        async def client() -> None:
            while time.perf_counter() < start + seconds:
                body = {"model": model, "prompt": random.choices(range(300, 1000), k=PROMPT), "max_tokens": OUTPUT}
                async with http.post("/v1/completions", json=body | {"stream": True, "ignore_eos": True}) as answer:
                    answer.raise_for_status()
                    times = [time.perf_counter() async for line in answer.content if line.startswith(b"data: {")]
                streams.append([t for t in times if start <= t < start + seconds])

        await asyncio.gather(*(client() for _ in range(CLIENTS)))
    gaps = quantiles([b - a for times in streams for a, b in pairwise(times)], n=100)
    return sum(map(len, streams)) / seconds, gaps[49] * 1e3, gaps[98] * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url")
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--seconds", type=float, default=15)
    options = parser.parse_args()
    results: dict[str, list[tuple[float, float, float]]] = {"no sidecar": [], "polled each second": []}
    for _ in range(options.rounds):
        for name, rounds in results.items():
            with nullcontext() if name == "no sidecar" else sidecar("--engine-url", options.url):
                rounds.append(asyncio.run(load(options.url, options.seconds)))
    print("| mean ± standard deviation | tokens per second | median gap, ms | p99 gap, ms |\n|---|---:|---:|---:|")
    for name, rounds in results.items():
        print(f"| {name} |", *(f"{mean(own):.1f} ± {stdev(own):.1f} |" for own in zip(*rounds, strict=True)))


if __name__ == "__main__":
    main()
