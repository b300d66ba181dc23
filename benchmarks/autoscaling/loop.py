"""Runs a case's requests through a fleet while a policy scales it."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from statistics import mean

from benchmarks.autoscaling.cases import OBJECTIVES, Case
from benchmarks.autoscaling.fleet import Fleet, Pod
from benchmarks.autoscaling.hpa import SYNC_SECONDS, Autoscaler
from benchmarks.autoscaling.policies import SPEC, Policy
from benchmarks.simulation.machines import A10_8B
from benchmarks.simulation.workload import Request

SCRAPE_SECONDS = 5
MOST_REPLICAS = 24  # in place of the example manifest's, which would cap every policy alike
THRESHOLDS = [2 ** (step / 2) for step in range(-10, 3)]  # tried first; the search then narrows around the best
REFINEMENTS = 3


@dataclass(frozen=True)
class Outcome:
    missed_share: float
    replicas: list[int]  # each second, with pods that are starting or draining

    @property
    def replica_minutes(self) -> float:
        return sum(self.replicas) / 60


def simulate(case: Case, policy: Policy, seed: int = 0) -> Outcome:
    requests = list(case.requests(Random(f"clients {seed}")))  # a generator of their own, so all policies get the same
    fleet = Fleet(A10_8B, case.first_replicas, Random(f"fleet {seed}"))
    autoscaler = Autoscaler(SPEC | {"maxReplicaCount": MOST_REPLICAS}, case.first_replicas)
    coming, replicas = deque(requests), []
    for now in range(case.seconds):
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
        while coming and coming[0].send < now + 1:
            fleet.route(coming.popleft())
    fleet.run_until(float("inf"))
    return Outcome(mean(map(missed, requests)), replicas)


def missed(request: Request) -> bool:
    """Whether its TTFT or its own mean ITL was over the objective."""
    if request.end is None or request.first_token - request.send > OBJECTIVES.ttft:
        return True
    return request.end - request.first_token > OBJECTIVES.itl * (request.output - 1)


def tune(case: Case, policy: Callable[[float], Policy], replica_minutes: float, seed: int = 0) -> Outcome:
    """The best run that spends at most 2% more than this, or the cheapest if every threshold spends more.

    Bisection alone would mislead: a high threshold can make a fleet swing, and cost more than a lower one.
    """
    outcomes = {threshold: simulate(case, policy(threshold), seed) for threshold in THRESHOLDS}

    def badness(threshold: float) -> tuple[float, float, float]:
        outcome = outcomes[threshold]
        return max(outcome.replica_minutes - 1.02 * replica_minutes, 0), outcome.missed_share, threshold

    factor = THRESHOLDS[1] / THRESHOLDS[0]
    for _ in range(REFINEMENTS):
        best, factor = min(outcomes, key=badness), factor**0.5
        outcomes |= {near: simulate(case, policy(near), seed) for near in (best / factor, best * factor)}
    return outcomes[min(outcomes, key=badness)]


def _disturb(case: Case, pods: list[Pod], now: int) -> None:
    if case.silent:
        for pod in pods[case.silent]:
            pod.silent = now in case.fault
    if case.stalled and now == case.fault.start:
        pods[0].server.freeze(now)
    if case.stalled and now == case.fault.stop:
        pods[0].server.thaw(now)
