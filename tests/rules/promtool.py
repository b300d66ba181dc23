"""Describes pods minute by minute for `promtool test rules`, so that one story serves every scrape interval."""

import json
import subprocess
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from itertools import groupby

import yaml

from tests.support.places import program
from tests.support.prometheus import RULE_FILES, series

SIGNALS = ("headroom", "capacity", "hit_rate", "load", "evictions")


@dataclass(frozen=True)
class State:
    """A pod at one moment. The default is healthy and half loaded."""

    phase: str = "serving"  # Or: loading, down, asleep, silent, gone.
    terminating: bool = False
    model: str = "llama"
    engine: str = "vllm"
    load: float = 0.5
    cause: str | None = None
    waiting: float = 0
    headroom: float = 0.6
    prompt_rate: float = 1000
    hit_rate: float = 0.8
    preemption_rate: float = 0
    warming: bool = False
    storm: bool = False
    absent: str | None = None


def pod(*changes, **first):
    """A timeline: the first state, then (minute, {field: value}) changes, each on top of those before."""
    timeline = [(0, State(**first))]
    for minute, fields in changes:
        timeline.append((minute, replace(timeline[-1][1], **fields)))
    return timeline


def _page(state, has_served):
    """What a scrape stores, as (name, labels, value). A counter's value is its rate."""
    if state.phase == "gone":
        return
    yield "up", {}, int(state.phase != "silent")
    if state.phase == "silent":
        return
    target = {"target": "127.0.0.1:8000"}
    model = {"model": state.model, "role": "unified"}
    rank = target | model | {"rank": "0"}
    yield "kvgauge_engine_up", target, int(state.phase in ("serving", "asleep"))
    if has_served:
        yield "kvgauge_last_success_timestamp_seconds", target, 1
    if state.phase in ("loading", "down"):
        return
    yield "kvgauge_engine_info", target | {"engine": state.engine}, 1
    for signal in SIGNALS:
        quality = "absent" if signal == state.absent else "exact"
        yield "kvgauge_signal_quality", target | {"signal": signal, "quality": quality}, 1
    if state.phase == "asleep":
        state = replace(state, load=0, prompt_rate=0, absent="headroom")
    yield "kvgauge_pod_saturation_ratio", model, state.load
    for cause in ("kv", "prefill", "slots", "stall"):
        yield "kvgauge_bottleneck", rank | {"cause": cause}, int(cause == state.cause)
    yield "kvgauge_prefix_hit_tokens_total", rank | {"tier": "device"}, state.prompt_rate * state.hit_rate
    values = {
        "saturation_ratio": state.load,
        "saturated": int(state.cause is not None),
        "engine_stalled": int(state.cause == "stall"),
        "engine_sleeping": int(state.phase == "asleep"),
        "requests_running": round(16 * min(state.load, 1)),
        "requests_waiting": state.waiting,
        "prompt_tokens_total": state.prompt_rate,
        "prefix_query_tokens_total": state.prompt_rate,
        "preemptions_total": state.preemption_rate,
        "prefix_cache_warming": int(state.warming),
        "eviction_storm": int(state.storm),
    }
    if state.absent != "headroom":
        values["headroom_ratio"] = state.headroom
    for name, value in values.items():
        yield f"kvgauge_{name}", rank, value


def scraped(timeline, labels, interval, minutes):
    """promtool's input series for one pod."""
    count = minutes * 60 // interval + 1
    values, totals, has_served = defaultdict(lambda: [None] * count), Counter(), False
    for index in range(count):
        state = [state for minute, state in timeline if minute * 60 <= index * interval][-1]
        has_served |= state.phase == "serving"
        for name, own, value in _page(state, has_served):
            key = series(name, labels | own)
            totals[key] += value * interval
            values[key][index] = totals[key] if name.endswith("_total") else value
        if state.terminating and state.phase != "gone":
            owner = {"job": "kube-state-metrics", "namespace": labels["namespace"], "pod": labels["pod"]}
            values[series("kube_pod_deletion_timestamp", owner)][index] = 1
    return {key: _notation(row) for key, row in values.items()}


def _notation(row):
    runs = [(value, len(list(run))) for value, run in groupby(row)]
    return " ".join(f"stale{' _' * (n - 1)}" if value is None else f"{value}x{n - 1}" for value, n in runs)


def expect(expr, seconds, samples=()):
    """A check that `expr` gives just these (labels, value) samples at a time."""
    samples = [{"labels": series("", labels), "value": value} for labels, value in samples]
    return {"expr": expr, "eval_time": f"{round(seconds)}s", "exp_samples": samples}


def run(major, inputs, checks=(), *, alerts=(), interval=15, every=15, rule_files=RULE_FILES):
    """Fails with promtool's own report unless every check holds. `inputs` maps a series to its values."""
    test = {
        "interval": f"{interval}s",
        "input_series": [{"series": name, "values": values} for name, values in inputs.items()],
        "promql_expr_test": list(checks),
        "alert_rule_test": list(alerts),
    }
    groups = [group["name"] for file in rule_files for group in yaml.safe_load(file.read_text())["groups"]]
    suite = {
        "rule_files": list(map(str, rule_files)),
        "group_eval_order": groups,
        "evaluation_interval": f"{every}s",
        "tests": [test],
    }
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(suite, file)
        file.flush()
        command = [program({2: "promtool", 3: "promtool3"}[major]), "test", "rules", file.name]
        result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
