"""What the overload score leaves out: the warning before a ramp's incident, the queue delay, and the storm's lead.

python -m benchmarks.early_warning tests/data/recordings
"""

import argparse
from bisect import bisect_left
from itertools import pairwise, takewhile
from pathlib import Path
from statistics import median, quantiles

from benchmarks import runs

WARNING = 0.8


class Run:
    """A recorded run, with what kvgauge concluded about its one rank at each scrape."""

    def __init__(self, run: runs.Run) -> None:
        seen = [one for one in run.assess() if one.up]
        self.name, self.about, self.unloaded = run.name, run.about, run.unloaded_ttft
        self.requests = [request for request in run.requests if request["ttft"] is not None]
        self.times, self.ranks = [one.t for one in seen], [one.ranks[0] for one in seen]
        self.incident = run.incidents[0].start if run.incidents else None

    def lead(self, sign) -> float:
        """For how long before the incident the sign had been showing. A ten-second gap ends it."""
        times = [t for t, rank in zip(self.times, self.ranks, strict=True) if t <= self.incident and sign(rank)]
        for later, earlier in pairwise([self.incident, *reversed(times)]):
            if later - earlier > 10:
                return self.incident - later
        return self.incident - times[0] if times else 0

    def highest_at_half_load(self) -> float:
        """Until the offered rate first passes half the capacity, or stops being a Poisson stream."""
        half = self.about.get("capacity_rps_cache_cold", self.about["capacity_rps"]) / 2
        calm = takewhile(lambda p: p["arrivals"] == "poisson" and p["offered_rps"] <= half, self.about["phases"])
        end = max((phase["end"] for phase in calm), default=0)
        return max((r.saturation.ratio for t, r in zip(self.times, self.ranks, strict=True) if t < end), default=0)

    def delay_errors(self) -> list[float]:
        """Relative, for each request that waited 2 s or more, against the first page after it was sent."""
        errors = []
        for request in self.requests:
            if (wait := request["ttft"] - self.unloaded) >= 2:
                told = self.ranks[bisect_left(self.times, request["send"])].saturation.queue_delay
                errors.append(abs((told or 0) - wait) / wait)
        return errors

    @property
    def storm_seconds(self) -> int:
        return sum(bool(rank.cache.storm) for rank in self.ranks)


def load_runs(folder: Path) -> list[Run]:
    """Without those in which the engine was frozen or stopped, or had several ranks."""
    return [Run(run) for run in runs.load_runs(folder) if "ranks" not in run.name and not run.phases("stall", "down")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recordings", type=Path)
    recorded = load_runs(parser.parse_args().recordings)
    for run in recorded:
        if "ramp" in run.name and run.incident:
            lead = run.lead(lambda rank: rank.saturation.ratio >= WARNING)
            print(f"{run.name}: load reached {WARNING} {lead:.0f} s before the incident")
        if "thrash" in run.name:
            print(f"{run.name}: storm {run.lead(lambda rank: rank.cache.storm):.0f} s before the incident")
    calmest = max(recorded, key=Run.highest_at_half_load)
    print(f"highest load told at half load or less: {calmest.highest_at_half_load():.2f} ({calmest.name})")
    errors = [error for run in recorded for error in run.delay_errors()]
    worst = quantiles(errors, n=10)[-1]
    print(f"queue delay, {len(errors)} waits: median error {median(errors):.0%}, 9 in 10 within {worst:.0%}")
    print(
        "storms in other runs:",
        {run.name: run.storm_seconds for run in recorded if run.storm_seconds and "thrash" not in run.name} or "none",
    )


if __name__ == "__main__":
    main()
