"""When a live engine has been watched for long enough to give a verdict."""

from kvgauge.assessment import Assessment

USUAL_SECONDS = 5.0
_LONGEST = 30.0


class Glance:
    def __init__(self) -> None:
        self._work: list[object] = []

    def is_enough(self, assessment: Assessment) -> bool:
        ranks = assessment.ranks
        work: list[object] = [(rank.reading.totals.decoded_tokens, rank.reading.totals.steps) for rank in ranks]
        # It takes longer than usual to tell a stall from a long prompt.
        frozen = any(
            (rank.reading.running or rank.reading.waiting) and rank.saturation.stalled is False and now == before
            for rank, now, before in zip(ranks, work, self._work, strict=False)
        )
        self._work = work
        # Gauges that are refreshed on a timer show nothing new until it has run.
        needed = _LONGEST if frozen else max([USUAL_SECONDS, *(rank.reading.pace.period for rank in ranks)])
        return not assessment.up or assessment.t >= min(needed, _LONGEST) - 0.05
