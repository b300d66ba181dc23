"""The diagnosis of one engine: each of its ranks, and a headline from the one in most trouble."""

from collections.abc import Iterator
from dataclasses import replace
from typing import get_args

from kvgauge.assessment import Assessment
from kvgauge.diagnosis import figures
from kvgauge.diagnosis.cache import cache_finding, counts_hits
from kvgauge.diagnosis.explanations import explanations
from kvgauge.diagnosis.findings import Diagnosis, Finding, RankDiagnosis, Severity
from kvgauge.diagnosis.load import load_finding
from kvgauge.diagnosis.words import joined
from kvgauge.rank import Rank
from kvgauge.reading import WHOLE_SERVER

_DOWN_STEP = "Check that the engine is running with its metrics switched on, and that this is its address."
_UNEVEN_STEP = "Other ranks have room: check how requests are spread over them. Failing that,"


def diagnose(assessment: Assessment) -> Diagnosis:
    if not assessment.up:
        down = Finding("down", "critical", f"No reading: {assessment.problem}.", next_step=_DOWN_STEP)
        return Diagnosis(assessment, assessment.target, down)
    subject = f"{assessment.engine} {assessment.version}".strip() + f" at {assessment.target}"
    ranks = sorted((_rank(assessment, *pair) for pair in ranks_with_caches(assessment)), key=_trouble, reverse=True)
    if not ranks:
        silent = Finding("unknown", "unknown", "The engine is up, but tells nothing until its first request.")
        return Diagnosis(assessment, subject, silent)
    return Diagnosis(assessment, subject, _headline(ranks), ranks)


def ranks_with_caches(assessment: Assessment) -> Iterator[tuple[Rank, Rank]]:
    """Each rank, and the entry that has its hit counters: some servers count them once for all ranks."""
    servers = {_server(rank): rank for rank in assessment.ranks if rank.reading.rank == WHOLE_SERVER}
    split = {_server(rank) for rank in assessment.ranks if rank.reading.rank != WHOLE_SERVER}
    for rank in assessment.ranks:
        if rank.reading.schedules or _server(rank) not in split:
            server = servers.get(_server(rank), rank)
            yield rank, server if counts_hits(server) and not counts_hits(rank) else rank


def _server(rank: Rank) -> tuple[str, str]:
    return rank.reading.model, rank.reading.role


def _rank(assessment: Assessment, rank: Rank, cached: Rank) -> RankDiagnosis:
    reading, cache = rank.reading, cache_finding(cached)
    parts = [reading.model, "" if reading.role == "unified" else f"{reading.role} worker"]
    if any(other is not rank and _server(other) == _server(rank) for other in assessment.ranks):
        parts.append("all ranks" if reading.rank == WHOLE_SERVER else f"rank {reading.rank}")
    return RankDiagnosis(
        rank=rank,
        name=", ".join(filter(None, parts)),
        load=load_finding(rank, cache),
        cache=cache,
        signals=figures.signals(rank, cached),
        unknowns=list(figures.unknowns(rank)),
        explanations=explanations(rank, cached, assessment.quirks),
    )


def _trouble(one: RankDiagnosis) -> tuple[int, bool, float]:
    return get_args(Severity).index(one.load.severity), one.load.state == "stalled", one.rank.saturation.ratio or 0


def _headline(ranks: list[RankDiagnosis]) -> Finding:
    worst = ranks[0]
    peers = [one.load.state for one in ranks if _server(one.rank) == _server(worst.rank)]
    if worst.load.state == "saturated" and {"healthy", "idle"} & set(peers):
        evidence = [f"Ranks saturated: {peers.count('saturated')} of {len(peers)}.", *worst.load.evidence]
        return replace(worst.load, evidence=evidence, next_step=joined(_UNEVEN_STEP, worst.load.next_step or ""))
    return worst.load
