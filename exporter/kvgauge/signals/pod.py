"""All of a sidecar's ranks as one."""

from collections.abc import Callable, Iterable, Sequence

from kvgauge.assessment import Assessment
from kvgauge.rank import Rank


def scheduling_ranks(assessments: Iterable[Assessment]) -> list[Rank]:
    """The ranks that hold requests, without the entries for what a server counts once."""
    return [rank for assessment in assessments for rank in assessment.ranks if rank.reading.schedules]


def saturation_by_model(assessments: Iterable[Assessment]) -> dict[tuple[str, str], float | None]:
    """`pod_saturation_ratio`, by model and role."""
    groups: dict[tuple[str, str], list[Rank]] = {}
    for rank in scheduling_ranks(assessments):
        if rank.saturation.ratio is not None:
            groups.setdefault((rank.reading.model, rank.reading.role), []).append(rank)
    # Ranks of one model are copies of each other, so each is an equal part of the pod's capacity.
    return {group: mean(ranks, lambda rank: rank.saturation.ratio) for group, ranks in groups.items()}


def total(ranks: Sequence[Rank], value: Callable[[Rank], float | None]) -> float | None:
    """A sum that lacks a part would look lighter than the pod is, so it is unknown."""
    values = [known for rank in ranks if (known := value(rank)) is not None]
    return sum(values) if values and len(values) == len(ranks) else None


def mean(ranks: Sequence[Rank], value: Callable[[Rank], float | None]) -> float | None:
    values = [known for rank in ranks if (known := value(rank)) is not None]
    return sum(values) / len(values) if values else None


def highest(ranks: Sequence[Rank], value: Callable[[Rank], float | None]) -> float | None:
    return max((known for rank in ranks if (known := value(rank)) is not None), default=None)


def headroom(ranks: Sequence[Rank]) -> float | None:
    """Weighted by the pools' sizes where all are known."""
    pools = [(rank.reading.headroom, rank.reading.capacity_tokens) for rank in ranks]
    known = [(share, size) for share, size in pools if share is not None]
    if not known:
        return None
    weights = [size or 1 for _, size in known] if all(size for _, size in known) else [1] * len(known)
    return sum(share * weight for (share, _), weight in zip(known, weights, strict=True)) / sum(weights)
