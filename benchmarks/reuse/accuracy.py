"""The hit rates foretold from the smallest pool's run, beside the real ones of each size, over the last minute."""

import json
import math

from benchmarks.reuse import runs
from kvgauge.reuse.prompts import Tokenizer
from kvgauge.reuse.study import Study
from kvgauge.sources.request_log import RequestLog

WINDOW = 60


def from_events(run):
    """The real and the foretold hit rate, by size."""
    end = max(_first_tokens(run))
    last = next(one for one in runs.assessed(runs.scrapes(run)) if one.t >= end)
    cache = last.ranks[0].cache
    foretold = {1: cache.hit_ratio, **cache.potential_hit_ratios}
    return {size: (real, foretold[size]) for size, real in runs.real_hit_ratios(run, last.t - WINDOW, last.t).items()}


def from_log(run):
    since = max(_first_tokens(run)) - WINDOW
    curve, reals = log_curve(run, since), runs.real_hit_ratios(run, since, math.inf)
    return {size: (real, curve.hit_ratio(size * runs.pool(run))) for size, real in reals.items()}


def log_curve(run, since):
    command = json.loads((run / "about.json").read_text())["command"].split()
    block_size = int(command[command.index("--block-size") + 1]) if "--block-size" in command else 1
    warm_up = sum(t <= since for t in _first_tokens(run))
    return Study(RequestLog(run / "requests.jsonl.gz"), Tokenizer(), block_size=block_size, warm_up=warm_up).curve


def _first_tokens(run):
    return [one["send"] + one["ttft"] for one in runs.lines(run / "requests.jsonl.gz")]


if __name__ == "__main__":
    print("| run | pool | real | from events | real | from the log |\n|---|---:|---:|---:|---:|---:|")
    for run in runs.workloads():
        live, logged = from_events(run), from_log(run)
        for size in live:
            figures = " | ".join(f"{ratio:.3f}" for ratio in (*live[size], *logged[size]))
            print(f"| {run.name} | {size}x | {figures} |")
