"""The horizontal pod autoscaler's algorithm, with the limits and behaviour of a KEDA ScaledObject."""

import math
from typing import Any

SYNC_SECONDS = 15
TOLERANCE = 0.1


class Autoscaler:
    def __init__(self, spec: dict[str, Any], replicas: int) -> None:
        self.replicas = replicas
        self._least, self._most = spec["minReplicaCount"], spec["maxReplicaCount"]
        behavior = spec["advanced"]["horizontalPodAutoscalerConfig"]["behavior"]
        self._up, self._down = behavior["scaleUp"], behavior["scaleDown"]
        self._wishes = [(0.0, replicas)]
        self._changes: list[tuple[float, int]] = []

    def average_value(self, value: float, threshold: float) -> int:
        """The replicas that an AverageValue metric asks for."""
        within_tolerance = abs(value / (threshold * self.replicas) - 1) <= TOLERANCE
        return self.replicas if within_tolerance else math.ceil(value / threshold)

    def sync(self, now: float, wish: int) -> None:
        def wishes(direction: dict[str, Any]) -> list[int]:
            return [wish, *(n for then, n in self._wishes if now - then < direction["stabilizationWindowSeconds"])]

        wanted = min(max(self.replicas, min(wishes(self._up))), max(wishes(self._down)))
        highest = max(self.replicas, *(math.ceil(self._reach(now, policy, +1)) for policy in self._up["policies"]))
        lowest = min(self.replicas, *(math.floor(self._reach(now, policy, -1)) for policy in self._down["policies"]))
        wanted = max(min(wanted, highest, self._most), lowest, self._least)
        self._wishes.append((now, wish))
        self._changes.append((now, wanted - self.replicas))
        self.replicas = wanted

    def _reach(self, now: float, policy: dict[str, Any], sign: int) -> float:
        """How far a policy lets the replicas move from where they were at the start of its period."""
        start = self.replicas - sum(change for then, change in self._changes if now - then < policy["periodSeconds"])
        return start + sign * policy["value"] * (start / 100 if policy["type"] == "Percent" else 1)
