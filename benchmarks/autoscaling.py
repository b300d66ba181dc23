"""A closed-loop simulation of KEDA scaling on kvgauge's load, on KV usage and on queue length."""

import argparse
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from random import Random
from statistics import mean
from typing import Protocol

import yaml

from benchmarks.simulation.fleet import Fleet, Pod
from benchmarks.simulation.hpa import SYNC_SECONDS, Autoscaler
from benchmarks.simulation.machines import H100_70B
from benchmarks.simulation.metrics import RankMetrics
from benchmarks.simulation.recording import capacity
from benchmarks.simulation.scenarios import CHAT, DOCUMENT, REASONING
from benchmarks.simulation.sidecar import Sidecar
from benchmarks.simulation.workload import Shape, poisson

MANIFEST = Path(__file__).parents[1] / "config" / "kubernetes" / "autoscaling" / "unified.yaml"
SPEC = yaml.safe_load(MANIFEST.read_text())["spec"]
TARGET = float(SPEC["triggers"][0]["metadata"]["threshold"])

SECONDS = 40 * 60
FIRST_REPLICAS = 2
SCRAPE_SECONDS = 5
LATE_SECONDS = 2
FAULT = range(10 * 60, 20 * 60)  # the end of the rise, and most of the peak


class Policy(Protocol):
    def read(self, pod: Pod, now: int) -> float | None:
        """Called each second for each ready pod: the value that a scrape would get."""

    def wish(self, pods: list[Pod], now: int, autoscaler: Autoscaler) -> int: ...


class OnLoad:
    """The two triggers of the shipped ScaledObject."""

    def __init__(self) -> None:
        self._sidecars: defaultdict[Pod, Sidecar] = defaultdict(Sidecar)

    def read(self, pod: Pod, now: int) -> float | None:
        return self._sidecars[pod].pod_load(now, pod.server.page(now))

    def wish(self, pods: list[Pod], now: int, autoscaler: Autoscaler) -> int:
        load, hold = self.triggers(pods, now)
        return max(autoscaler.average_value(load, TARGET), autoscaler.replicas if hold else 0)

    @staticmethod
    def triggers(pods: list[Pod], now: int) -> tuple[float, bool]:
        def recent(pod: Pod, seconds: int) -> list[float]:
            return [value for then, value in pod.samples.items() if now - then < seconds]

        load = sum(mean(recent(pod, 30)) for pod in pods if now in pod.samples)
        load += sum(TARGET for pod in pods if recent(pod, 3600) and not recent(pod, 60))
        return load, any(now not in pod.samples for pod in pods)


@dataclass
class OnGauge:
    """The sum of one engine gauge over the pods. As by KEDA's default, no data counts as 0."""

    gauge: Callable[[RankMetrics], float]
    threshold: float

    def read(self, pod: Pod, now: int) -> float | None:
        return self.gauge(pod.server.ranks[0].metrics)

    def wish(self, pods: list[Pod], now: int, autoscaler: Autoscaler) -> int:
        return autoscaler.average_value(sum(pod.samples.get(now, 0) for pod in pods), self.threshold)


POLICIES: dict[str, Callable[[], Policy]] = {
    f"kvgauge at {TARGET}": OnLoad,
    "KV usage at 0.8": lambda: OnGauge(lambda metrics: metrics.usage, 0.8),
    "waiting at 5": lambda: OnGauge(lambda metrics: metrics.waiting, 5),
}


def wave(minute: float) -> float:
    """Replicas' worth of work: 1.2, up to 4 in ten minutes, level for ten, and back in five."""
    corners = [(0, 1.2), (4, 1.2), (14, 4), (24, 4), (29, 1.2), (SECONDS / 60, 1.2)]
    after = bisect_right(corners, minute, key=lambda corner: corner[0])
    (start, low), (end, high) = corners[after - 1 : after + 1]
    return low + (high - low) * (minute - start) / (end - start)


def spikes(minute: float) -> float:
    """1.2, and 3 for the last minute in every four."""
    return 3 if minute % 4 >= 3 else 1.2


@dataclass(frozen=True)
class Case:
    shape: Shape
    load: Callable[[float], float] = wave
    silent: slice | None = None  # which pods, during the fault
    stalled: bool = False  # the oldest pod, during the fault


CASES = {
    "prefill-heavy": Case(DOCUMENT),
    "decode-heavy": Case(REASONING),
    "chat": Case(CHAT),
    "chat, bursty": Case(CHAT, spikes),
    "chat, half the pods silent": Case(CHAT, silent=slice(0, None, 2)),
    "chat, all pods silent": Case(CHAT, silent=slice(None)),
    "chat, one pod stalled": Case(CHAT, stalled=True),
    "shared prefixes, cold pods": Case(Shape(8000, 40, prefix=7600, prefixes=40)),
}


@dataclass(frozen=True)
class Outcome:
    late_share: float
    replicas: list[int]  # each second, with pods that are starting or draining

    @property
    def replica_minutes(self) -> float:
        return sum(self.replicas) / 60


def simulate(case: Case, policy: Policy, seed: int = 0, seconds: int = SECONDS) -> Outcome:
    clients = Random(f"clients {seed}")  # of their own, so that every policy meets the same requests
    fleet = Fleet(H100_70B, FIRST_REPLICAS, Random(f"fleet {seed}"))
    autoscaler = Autoscaler(SPEC, FIRST_REPLICAS)
    requests, replicas = [], []
    for now in range(seconds):
        fleet.run_until(now)
        _disturb(case, fleet.pods, now)
        for pod in fleet.pods:
            value = policy.read(pod, now) if pod.ready(now) else None
            if now % SCRAPE_SECONDS == 0 and value is not None and not pod.silent:
                pod.samples[now] = value
        if now % SYNC_SECONDS == 0:
            autoscaler.sync(now, policy.wish(fleet.pods, now, autoscaler))
            fleet.scale(now, autoscaler.replicas)
        replicas.append(len(fleet.pods) + len(fleet.draining))
        for time in poisson(case.load(now / 60) * capacity(H100_70B, case.shape), now, now + 1, clients):
            requests.append(case.shape.draw(time, clients))
            fleet.route(requests[-1])
    fleet.run_until(seconds + LATE_SECONDS)
    return Outcome(mean(r.first_token is None or r.first_token - r.send > LATE_SECONDS for r in requests), replicas)


def _disturb(case: Case, pods: list[Pod], now: int) -> None:
    if case.silent:
        for pod in pods[case.silent]:
            pod.silent = now in FAULT
    if case.stalled and now == FAULT.start:
        pods[0].server.freeze(now)
    if case.stalled and now == FAULT.stop:
        pods[0].server.thaw(now)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.autoscaling", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    print(f"| simulated: late requests, replica-minutes | {' | '.join(POLICIES)} |")
    print("|---" * (len(POLICIES) + 1) + "|")
    for name, case in CASES.items():
        outcomes = [simulate(case, policy(), seed) for policy in POLICIES.values()]
        cells = (f"{outcome.late_share:.1%}, {outcome.replica_minutes:.0f}" for outcome in outcomes)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
