"""Scales a simulated fleet on kvgauge's load, and on other rules that are tuned to spend as much."""

import argparse
from pathlib import Path

from benchmarks.autoscaling.cases import CASES, azure_trace
from benchmarks.autoscaling.loop import simulate, tune
from benchmarks.autoscaling.policies import PEERS, TARGET, OnLoad


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.autoscaling", description=__doc__)
    parser.add_argument(
        "traces", type=Path, nargs="*", metavar="TRACE", help="Azure's .csv.gz (default: made-up loads)"
    )
    parser.add_argument("--target", type=float, default=TARGET, help="kvgauge's load per pod (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if missing := [path for path in options.traces if not path.is_file()]:
        parser.error(f"{missing[0]} is not a file")
    cases = {path.name.removesuffix(".csv.gz"): azure_trace(path) for path in options.traces} or CASES
    print(f"| missed requests, replica-minutes | kvgauge | {' | '.join(PEERS)} |")
    print("|---" * (len(PEERS) + 2) + "|")
    for name, case in cases.items():
        ours = simulate(case, OnLoad(options.target), options.seed)
        others = [tune(case, peer, ours.replica_minutes, options.seed) for peer in PEERS.values()]
        cells = (f"{outcome.missed_share:.1%}, {outcome.replica_minutes:.0f}" for outcome in [ours, *others])
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
