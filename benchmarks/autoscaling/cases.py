"""The traffic that a fleet must follow: made-up waves and faults, or a production trace."""

import csv
import gzip
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from random import Random

from benchmarks.simulation.machines import A10_8B
from benchmarks.simulation.recording import capacity
from benchmarks.simulation.scenarios import CHAT
from benchmarks.simulation.workload import Request, Shape, poisson
from kvgauge.model.engine import Objectives

OBJECTIVES = Objectives(ttft=2, itl=0.1)
LONG_PROMPTS, LONG_ANSWERS = Shape(2500, 60), Shape(500, 800, jitter=0.5)


@dataclass(frozen=True)
class Case:
    requests: Callable[[Random], Iterator[Request]]  # in order of arrival
    seconds: int
    first_replicas: int
    fault: range = range(10 * 60, 20 * 60)  # seconds: the end of the wave's rise, and most of its peak
    silent: slice | None = None  # the pods that Prometheus cannot scrape during the fault
    stalled: bool = False  # the oldest pod, during the fault


def wave(minute: float) -> float:
    """Replicas' worth of work: 1.2, up to 4 in ten minutes, level for ten, and back in five."""
    corners = [(0, 1.2), (4, 1.2), (14, 4), (24, 4), (29, 1.2), (40, 1.2)]
    after = bisect_right(corners, minute, key=lambda corner: corner[0])
    (start, low), (end, high) = corners[after - 1 : after + 1]
    return low + (high - low) * (minute - start) / (end - start)


def spikes(minute: float) -> float:
    """1.2, and 3 for the last minute in every four."""
    return 3 if minute % 4 >= 3 else 1.2


def made_up(shape: Shape, load: Callable[[float], float] = wave, seconds: int = 40 * 60) -> Case:
    def requests(random: Random) -> Iterator[Request]:
        for now in range(seconds):
            for time in poisson(load(now / 60) * capacity(A10_8B, shape), now, now + 1, random):
                yield shape.draw(time, random)

    return Case(requests, seconds, first_replicas=3)


def azure_trace(path: Path) -> Case:
    """A gzipped CSV file of github.com/Azure/AzurePublicDataset, with its own times and sizes."""
    with gzip.open(path, "rt") as lines:
        rows = [
            (datetime.fromisoformat(row["TIMESTAMP"]), int(row["ContextTokens"]), int(row["GeneratedTokens"]))
            for row in csv.DictReader(lines)
        ]
    sends = [((time - rows[0][0]).total_seconds(), prompt, output) for time, prompt, output in rows]
    return Case(lambda _: (Request(*send) for send in sends), int(sends[-1][0]) + 1, first_replicas=6)


CASES = {
    "chat": made_up(CHAT),
    "long prompts": made_up(LONG_PROMPTS),
    "long answers": made_up(LONG_ANSWERS),
    "chat, bursty": made_up(CHAT, spikes),
    "chat, half the pods silent": replace(made_up(CHAT), silent=slice(0, None, 2)),
    "chat, one pod stalled": replace(made_up(CHAT), stalled=True),
}
