"""Replicas for a load, by the formula of the shipped recording rules and ScaledObjects."""

import math

TARGET_LOAD = 0.7  # of each replica; the rest absorbs bursts while a new one starts


def replicas_needed(load: float, target: float = TARGET_LOAD) -> int:
    """`load` is the sum of the replicas' saturation ratios."""
    return math.ceil(round(load / target, 3))
