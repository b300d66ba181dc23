"""What if traffic grows: the busiest stretch that the pipeline saw, scaled."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median, mode
from typing import NamedTuple

from kvgauge.assessment import Assessment
from kvgauge.errors import UserError
from kvgauge.planning.memory.demand import Requests
from kvgauge.planning.sizing import Question
from kvgauge.rank import Cause, Rank
from kvgauge.signals.pod import mean, scheduling_ranks, total

STRETCH_SECONDS = 30
_MOST_MOMENTS = 1000  # More than the fastest polling gives.

_Group = tuple[str, str]  # model and role
_Value = Callable[[Rank], float | None]


@dataclass(frozen=True)
class Observed:
    """One replica over a stretch of time. Each figure is the median, and None where the engine does not tell."""

    start_seconds: float
    end_seconds: float
    load: float
    arrivals_per_second: float
    capacity_per_second: float
    capacity_learned: bool
    limit: Cause | None
    prompt_tokens: float | None
    output_tokens: float | None
    hit_ratio: float | None
    running: float | None
    slots: float | None
    requests_in_pool: float | None
    pool_tokens: float | None
    prefill_share: float | None


@dataclass(frozen=True)
class Growth:
    model: str
    role: str
    observed: Observed
    traffic: float
    replicas_now: int
    load: float  # on the present replicas
    headroom: float
    replicas_to_keep_up: int
    replicas: int


class _Moment(NamedTuple):
    t: float
    arrivals: float
    capacity: float
    ranks: Sequence[Rank]


def grow(assessments: Iterable[Assessment], traffic: float, replicas: int, headroom: float) -> list[Growth]:
    """One answer for each model and role, since each has replicas of its own."""
    answers = []
    for (model, role), stretch in _busiest_stretches(assessments).items():
        observed = _summarise(stretch)
        load = observed.load * traffic
        needed = (max(1, math.ceil(load * replicas * margin)) for margin in (1, headroom))
        answers.append(Growth(model, role, observed, traffic, replicas, load, headroom, *needed))
    return answers


def with_measured_load(question: Question, growths: Sequence[Growth]) -> Question:
    """The question about a model, for the grown traffic of all replicas at the latency that it has now."""
    if len(growths) > 1:
        raise UserError("the engine has several models or roles, so --model cannot say which is meant")
    growth, seen = growths[0], growths[0].observed
    if not seen.prompt_tokens or seen.output_tokens is None or not seen.running:
        raise UserError("this engine does not show the size of its requests: give --context in place of --from")
    prompt, output = math.ceil(seen.prompt_tokens), round(seen.output_tokens)
    requests, factors = Requests({prompt + output: 1}, output), question.factors
    # A hit saves memory only while another request holds the same blocks, so go by the pool, not the hit rate.
    if factors.sharing == 1 and seen.pool_tokens and seen.requests_in_pool and seen.hit_ratio:
        share = seen.pool_tokens / seen.requests_in_pool / (prompt + output / 2)
        least = 1 - seen.hit_ratio * prompt / (prompt + output / 2)
        plain = not question.cache.model.state_layers and set(question.cache.token_bytes_by_window) == {None}
        factors = replace(factors, sharing=min(1, max(share, least, 0.001)) if plain else 1)
    # An overloaded engine runs fewer requests than want to run.
    concurrency = math.ceil(seen.running * max(seen.load, 1) * growth.traffic * growth.replicas_now)
    return replace(question, requests=requests, concurrency=concurrency, factors=factors)


def _busiest_stretches(assessments: Iterable[Assessment]) -> dict[_Group, Sequence[_Moment]]:
    """The busiest unbroken stretch of the full length, or failing that the longest."""
    recent: dict[_Group, deque[_Moment]] = {}
    best: dict[_Group, tuple[tuple[float, float], Sequence[_Moment]]] = {}
    seen, problem = False, "it was not watched for long enough"
    for assessment in assessments:
        seen, problem = seen or assessment.up, assessment.problem or problem
        moments = dict(_moments(assessment))
        # Recordings that are joined end to end start their clocks again.
        recent = {group: past for group, past in recent.items() if group in moments and past[-1].t <= assessment.t}
        for group, moment in moments.items():
            stretch = recent.setdefault(group, deque())
            stretch.append(moment)
            while len(stretch) > _MOST_MOMENTS or (len(stretch) > 1 and moment.t - stretch[1].t >= STRETCH_SECONDS):
                stretch.popleft()
            score = min(moment.t - stretch[0].t, STRETCH_SECONDS), _load(stretch)
            if score[1] > 0 and (group not in best or score > best[group][0]):
                best[group] = score, list(stretch)
    if not seen:
        raise UserError(f"there is no engine's page to plan from: {problem}")
    if not best:
        raise UserError("the engine showed too little traffic to plan from: watch it for longer, or while it is busy")
    return {group: stretch for group, (_, stretch) in best.items()}


def _moments(assessment: Assessment) -> Iterator[tuple[_Group, _Moment]]:
    groups: dict[_Group, list[Rank]] = {}
    for rank in scheduling_ranks([assessment]):
        groups.setdefault((rank.reading.model, rank.reading.role), []).append(rank)
    for group, ranks in groups.items():
        # Not the saturation ratio, which stays at 1 while a backlog drains or the engine stalls.
        arrivals = total(ranks, lambda rank: rank.workload.arrivals_per_second)
        capacity = total(ranks, lambda rank: rank.workload.capacity_per_second)
        if arrivals is not None and capacity and not any(rank.saturation.stalled for rank in ranks):
            yield group, _Moment(assessment.t, arrivals, capacity, ranks)


def _load(stretch: Sequence[_Moment]) -> float:
    return median(moment.arrivals / moment.capacity for moment in stretch)


def _summarise(stretch: Sequence[_Moment]) -> Observed:
    def typical(fold: Callable[[Sequence[Rank], _Value], float | None], value: _Value) -> float | None:
        known = [folded for moment in stretch if (folded := fold(moment.ranks, value)) is not None]
        return median(known) if known else None

    # An overload is busiest as it begins, before its queue has taught the capacity.
    learned = [moment for moment in stretch if all(rank.workload.learned for rank in moment.ranks)]
    surest = learned or stretch
    limits = [rank.workload.limit for moment in surest for rank in moment.ranks if rank.workload.limit]
    arrivals, capacity = median(moment.arrivals for moment in stretch), median(moment.capacity for moment in surest)
    return Observed(
        start_seconds=stretch[0].t,
        end_seconds=stretch[-1].t,
        load=arrivals / capacity,
        arrivals_per_second=arrivals,
        capacity_per_second=capacity,
        capacity_learned=bool(learned),
        limit=mode(limits) if limits else None,
        prompt_tokens=typical(mean, lambda rank: rank.workload.prompt_tokens),
        output_tokens=typical(mean, lambda rank: rank.workload.output_tokens),
        hit_ratio=typical(mean, lambda rank: rank.cache.hit_ratio),
        running=typical(total, lambda rank: rank.workload.running),
        slots=typical(total, lambda rank: rank.workload.slots),
        requests_in_pool=typical(total, lambda rank: rank.workload.requests_in_pool),
        pool_tokens=typical(total, lambda rank: rank.reading.capacity_tokens),
        prefill_share=typical(mean, lambda rank: rank.workload.prefill_share),
    )
