import subprocess

import pytest
import yaml

from benchmarks.autoscaling import FAULT, POLICIES, SPEC, Case, OnLoad, simulate
from benchmarks.simulation.fleet import START_SECONDS, Pod
from benchmarks.simulation.hpa import SYNC_SECONDS, Autoscaler
from benchmarks.simulation.scenarios import DOCUMENT
from tests.support.places import program


def follow(wishes, replicas):
    autoscaler, history = Autoscaler(SPEC, replicas), {}
    for turn, wish in enumerate(wishes):
        autoscaler.sync(turn * SYNC_SECONDS, wish)
        history.setdefault(autoscaler.replicas, turn * SYNC_SECONDS)
    return history


@pytest.mark.parametrize(("value", "wish"), [(2.4, 3), (3.7, 4), (4.3, 4), (4.5, 5), (7.1, 8)])
def test_a_value_within_a_tenth_of_its_target_changes_nothing(value, wish):
    assert Autoscaler(SPEC, 4).average_value(value, 1) == wish


def test_replicas_rise_at_once_and_then_once_per_pod_start():
    assert follow([100] * 30, replicas=1) == {3: 0, 6: 120, 8: 240}


def test_replicas_fall_after_five_minutes_and_by_half_at_most():
    assert follow([0] * 90, replicas=8) == {8: 0, 4: 300, 2: 600, 1: 900}


def test_the_triggers_equal_the_shipped_queries_on_a_real_prometheus(tmp_path):
    """A steady pod, one that falls silent and returns, and one that is still loading."""
    times = range(0, 400, 5)
    reporting = {"vllm-a-steady": times, "vllm-a-silent": [t for t in times if not 150 < t < 300]}
    reporting["vllm-a-loading"] = [t for t in times if t > 60]
    pods = {name: Pod(None, samples={t: t // 5 / 64 for t in seen}) for name, seen in reporting.items()}
    series = []
    for name, pod in pods.items():
        labels = f'job="kvgauge",namespace="inference",pod="{name}"'
        values = " ".join(str(pod.samples.get(t, "stale")) if t in times else "_" for t in range(400))
        series.append({"series": f'kvgauge_pod_saturation_ratio{{{labels},role="unified"}}', "values": values})
        series.append({"series": f"up{{{labels}}}", "values": "1x400"})
    checks = []  # half a second after a scrape, since Prometheus 2 and 3 differ at the edge of a range
    for now in times[::3]:
        past = [Pod(None, samples={t: v for t, v in pod.samples.items() if t <= now}) for pod in pods.values()]
        for trigger, value in zip(SPEC["triggers"], OnLoad.triggers(past, now), strict=True):
            close = f"abs(({trigger['metadata']['query']}) - {float(value)}) < bool 1e-9"
            checks.append({"expr": close, "eval_time": f"{now}s500ms", "exp_samples": [{"labels": "{}", "value": 1}]})
    path = tmp_path / "triggers.yaml"
    test = {"interval": "1s", "input_series": series, "promql_expr_test": checks}
    path.write_text(yaml.safe_dump({"evaluation_interval": "1s", "tests": [test]}))
    result = subprocess.run([program("promtool"), "test", "rules", path], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_kvgauge_adds_pods_for_a_prefill_overload_that_kv_usage_never_sees():
    case, seconds = Case(DOCUMENT, lambda minute: 2.5), 2 * START_SECONDS
    assert simulate(case, OnLoad(), seconds=seconds).replicas[60] == 4
    assert max(simulate(case, POLICIES["KV usage at 0.8"](), seconds=seconds).replicas) == 2


def test_kvgauge_never_scales_down_while_pods_are_silent():
    falling = Case(DOCUMENT, lambda minute: 0.9 if minute < FAULT.start / 60 else 0.05, silent=slice(1))
    replicas = simulate(falling, OnLoad(), seconds=FAULT.stop).replicas[FAULT.start :]
    assert min(replicas) >= replicas[0] > 1
