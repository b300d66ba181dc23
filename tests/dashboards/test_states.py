"""States that no recording holds, with the rules evaluated step by step as on a live Prometheus."""

import subprocess

import pytest
import yaml

from tests.dashboards.viewer import Viewer, panel, settings
from tests.support.places import program
from tests.support.prometheus import RULES, START, series

# Values at every 15 s, for two minutes.
YES, NO = "1x8", "0x8"
UNTIL_HALFWAY = "{0} {0} {0} {0} stale"


def replica(name, load=0.3, cause=None, *, asleep=False, dies=False):
    sidecar = {"job": "kvgauge", "instance": name, "target": "engine"}
    pod = sidecar | {"model": "chat", "role": "unified"}
    rank = pod | {"rank": "0"}
    values = {
        series("kvgauge_pod_saturation_ratio", pod): load,
        series("kvgauge_saturated", rank): int(cause is not None),
        series("kvgauge_engine_sleeping", rank): int(asleep),
    } | {series("kvgauge_bottleneck", rank | {"cause": each}): int(each == cause) for each in ("kv", "slots", "stall")}
    history = {name: UNTIL_HALFWAY.format(value) if dies else f"{value}x8" for name, value in values.items()}
    return history | {series("kvgauge_engine_up", sidecar): "1x3 0x4" if dies else YES}


def healthy(count):
    return [replica(f"healthy-{number}") for number in range(count)]


def check(tmp_path, replicas, expr, expected):
    """Asserts with promtool that the query gives one series, of this value."""
    test = {
        "interval": "15s",
        "input_series": [{"series": name, "values": values} for each in replicas for name, values in each.items()],
        "promql_expr_test": [
            {
                "expr": f"sum({Viewer(None, 'fleet', START).expand(expr)})",
                "eval_time": "2m",
                "exp_samples": [{"labels": "{}", "value": expected}],
            }
        ],
    }
    file = tmp_path / "test.yaml"
    rule_files = [str(RULES / "recording-rules.yaml")]
    file.write_text(yaml.safe_dump({"rule_files": rule_files, "evaluation_interval": "15s", "tests": [test]}))
    result = subprocess.run([program("promtool"), "test", "rules", file], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def check_column(tmp_path, replicas, title, column, word):
    table = panel("fleet", title)
    fields = {name: field for field, name in table["transformations"][-1]["options"]["renameByName"].items()}
    (target,) = (each for each in table["targets"] if fields[column] == f"Value #{each['refId']}")
    codes = {shown["text"]: int(code) for code, shown in settings(table, column)["mappings"][0]["options"].items()}
    check(tmp_path, replicas, target["expr"], codes[word])


@pytest.mark.parametrize(
    ("state", "replicas"),
    [
        ("asleep", [replica("a", 0, asleep=True)]),
        ("ok", [replica("a", 0, asleep=True), *healthy(1)]),
        ("near limit", [replica("a", 0.95)]),
        ("replica down", [replica("a", dies=True), *healthy(1)]),
        ("saturated", [replica("a", 1.2, "kv"), *healthy(3)]),
        ("overloaded", [replica("a", 2, "kv"), replica("b", dies=True)]),
        ("down", [replica("a", dies=True), replica("b", dies=True)]),
    ],
)
def test_the_state_of_a_model(tmp_path, state, replicas):
    check_column(tmp_path, replicas, "Models, worst first", "State", state)


def test_replicas_bound_by_different_causes_show_both(tmp_path):
    replicas = [replica("a", 2, "kv"), replica("b", 2, "kv"), replica("c", 2, "slots")]
    check_column(tmp_path, replicas, "Models, worst first", "Bottleneck", "kv, slots")


def test_a_dead_replica_is_listed_however_many_are_busier(tmp_path):
    rows = panel("fleet", "Replicas, worst 20")["targets"][0]["expr"]
    replicas = [replica("dead", dies=True), *healthy(25)]
    check(tmp_path, replicas, f"group by (instance) ({rows})", 20)
    check(tmp_path, replicas, f'group(({rows}) and on (instance) kvgauge_engine_up{{instance="dead"}})', 1)


@pytest.mark.parametrize(
    ("title", "count"),
    [("Replicas down", 1), ("Sidecars silent", 1), ("Replicas saturated", 1), ("Replicas to add", 2)],
)
def test_the_counts(tmp_path, title, count):
    scrapes = {
        'up{job="kvgauge",instance="silent"}': NO,
        'up{job="kvgauge",instance="a"}': YES,
        'up{job="node",instance="other"}': NO,
    }
    loading = {'kvgauge_engine_up{job="kvgauge",instance="loading",target="engine"}': NO}
    replicas = [replica("a", 2, "kv"), replica("b", dies=True), loading, scrapes]
    check(tmp_path, replicas, panel("fleet", title)["targets"][0]["expr"], count)
