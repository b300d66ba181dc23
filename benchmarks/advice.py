"""Sets what kvgauge foretold for a change beside what a real vLLM did with it.

For each cause, one run overloads the engine, and a second has the same load with kvgauge's first advice applied.
The true load is the arrival rate over the throughput that a load test found just before the run.
"""

from pathlib import Path
from typing import NamedTuple

from benchmarks.runs import Run
from benchmarks.score import measured_capacity
from kvgauge.model.changes import Forecast, forecast

TRAFFIC = Path(__file__).parent / "traffic"
CAUSES = "slots", "kv", "prefill"


class Trial(NamedTuple):
    change: str
    load_before: float
    foretold: Forecast
    load: float
    token_gap: float
    incidents: int


def trial(cause: str) -> Trial:
    before, after = (Run.load(TRAFFIC / f"vllm-0.36.0-advice-{cause}-{when}") for when in ("before", "after"))
    overload, again = before.phase("overload"), after.phase("same-load")
    workload = [one for one in before.assess() if one.t < overload["end"]][-1].ranks[0].workload
    slots = after.about["max_concurrent"]
    pool = after.about["kv_pool_tokens"] / before.about["kv_pool_tokens"]
    replicas = round(overload["offered_rps"] / again["offered_rps"])  # one of them was run, with its share of the load
    change = {
        "slots": f"`--max-num-seqs` from {before.about['max_concurrent']} to {slots}",
        "kv": f"{pool:g} times the KV pool",
        "prefill": f"{replicas} replicas",
    }
    return Trial(
        change=change[cause],
        load_before=before.arrival_rate(overload) / measured_capacity(before),
        foretold=forecast(workload.model.with_slots(slots).with_pool(pool), workload.arrivals_per_second / replicas),
        load=after.arrival_rate(again) / after.about["capacity_rps"],
        token_gap=again["measured"]["token_gap_p50"],
        incidents=len(after.incidents),
    )


def main() -> None:
    print("| cause | change | load before | load after: foretold / measured | ITL after, ms | incidents after |")
    print("|---" * 6 + "|")
    for cause in CAUSES:
        one = trial(cause)
        loads = f"{one.foretold.load.likely:.2f} / {one.load:.2f}"
        gaps = f"{one.foretold.token_gap.likely * 1000:.0f} / {one.token_gap * 1000:.0f}"
        print(f"| `{cause}` | {one.change} | {one.load_before:.2f} | {loads} | {gaps} | {one.incidents} |")


if __name__ == "__main__":
    main()
