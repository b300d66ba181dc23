"""Writes a set of simulated runs as recording folders, and prints what happened in each."""

import argparse
from pathlib import Path

from benchmarks.simulation.recording import record
from benchmarks.simulation.scenarios import SETS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.simulation", description=__doc__)
    parser.add_argument("outdir", type=Path)
    parser.add_argument("--set", choices=SETS, default="sweep")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", metavar="TEXT", help="only the runs with this in their name")
    options = parser.parse_args()
    scenarios = [scenario for scenario in SETS[options.set]() if options.only in scenario.name]
    if not scenarios:
        parser.error(f"no run has {options.only!r} in its name")
    for scenario in scenarios:
        recording = record(scenario, options.seed)
        recording.save(options.outdir / recording.name)
        trouble = {p["cause"] or p["intent"] for p in recording.about["phases"] if p["intent"] in ("overload", "stall")}
        summary = f"{len(recording.scrapes):4} s {recording.about['capacity_rps']:7.2f} requests/s at most"
        print(f"{recording.name:40}{summary}  {', '.join(sorted(trouble)) or 'healthy'}", flush=True)


if __name__ == "__main__":
    main()
