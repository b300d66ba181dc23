"""From the two lightest steps of a load sweep alone, foretells the request rate that keeps each later step's ITL.

kvgauge replays those two steps with `--slo-itl` set to the gap between tokens that the clients of a later step saw. The
capacity that it reports should be the rate at which they sent.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from benchmarks.runs import Run


class Forecast(NamedTuple):
    token_gap: float
    rate: float
    foretold: float

    @property
    def error(self) -> float:
        return abs(self.foretold / self.rate - 1)


def forecasts(sweep: Run) -> list[Forecast]:
    """For the steps before any overload, in which a queue sets the rate and the gap no longer does."""
    _, last_seen, *later = (phase for phase in sweep.about["phases"] if phase["name"].startswith(("light", "step")))
    early = replace(sweep, scrapes=[scrape for scrape in sweep.scrapes if scrape["t"] < last_seen["end"]])

    def forecast(step: dict) -> Forecast:
        gap = step["measured"]["token_gap_p50"]
        capacity = early.assess(slo_itl=gap)[-1].ranks[0].workload.capacity_per_second
        return Forecast(gap, sweep.arrival_rate(step), capacity or 0)

    return [forecast(step) for step in later]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.itl_forecast", description=__doc__)
    parser.add_argument("sweeps", type=Path, nargs="+", metavar="RUN")
    sweeps = parser.parse_args().sweeps
    print("| sweep | ITL: measured / foretold requests a second | mean error |\n|---|---|---|")
    for sweep in map(Run.load, sweeps):
        steps = forecasts(sweep)
        cells = "; ".join(f"{step.token_gap * 1000:.0f} ms: {step.rate:.1f} / {step.foretold:.1f}" for step in steps)
        print(f"| {sweep.name} | {cells} | {mean(step.error for step in steps):.0%} |")


if __name__ == "__main__":
    main()
