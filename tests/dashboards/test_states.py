"""States that no recording holds, with the rules evaluated step by step as on a live Prometheus."""

import pytest

from tests.dashboards.viewer import Viewer, panel, settings
from tests.rules import promtool
from tests.rules.places import fed_by_prometheus, in_kubernetes
from tests.rules.promtool import Latency, pod, scraped
from tests.rules.stories import BACKLOG, DOWN, GONE, LATE, LOADING, STALLED
from tests.support.prometheus import RULES, START

MODELS, REPLICAS = "Models, worst first", "Replicas, worst 20"
DIES = pod((1, DOWN))
FAILED_ROLLOUT = [pod((1, GONE)), pod((1, LOADING), phase="gone")]


def check(cases, place=in_kubernetes):
    """Each case is (pods, query, the sum of its result). They run side by side, each in a namespace of its own."""
    inputs, checks = {}, []
    for index, (pods, query, value) in enumerate(cases):
        namespace = f"case {index}"
        for number, timeline in enumerate(pods):
            inputs |= scraped(timeline, place(namespace, number), 30, 2)
        expr = Viewer(None, "fleet", START, {"namespace": namespace}).expand(query)
        checks.append(promtool.expect(f"sum({expr})", 120, [({}, value)]))
    promtool.run(3, inputs, checks, interval=30, every=30, rule_files=[RULES / "recording-rules.yaml"])


def cell(pods, title, column, word):
    table = panel("fleet", title)
    fields = {name: field for field, name in table["transformations"][-1]["options"]["renameByName"].items()}
    (target,) = (each for each in table["targets"] if fields[column] == f"Value #{each['refId']}")
    codes = {shown["text"]: int(code) for code, shown in settings(table, column)["mappings"][0]["options"].items()}
    return pods, target["expr"], codes[word]


def count(pods, title, value):
    return pods, panel("fleet", title)["targets"][0]["expr"], value


@pytest.mark.parametrize("place", [in_kubernetes, fed_by_prometheus])
def test_the_state_of_a_model(place):
    states = [
        ("asleep", [pod(phase="asleep")]),
        ("ok", [pod(phase="asleep"), pod()]),
        ("ok", [pod(), pod(phase="loading")]),
        ("near limit", [pod(load=0.95)]),
        ("unreadable", [pod((1, {"phase": "busy"}))]),
        ("replica down", [DIES, pod()]),
        ("recovering", [pod(**BACKLOG)]),
        ("saturated", [pod(load=1.2, cause="kv"), pod(), pod(), pod()]),
        ("overloaded", [pod(load=2, cause="kv"), DIES]),
        ("stalled", [pod(**STALLED), pod()]),
        ("down", [DIES, DIES]),
        ("down", FAILED_ROLLOUT),
    ]
    check([cell(pods, MODELS, "State", state) for state, pods in states], place)


def test_a_failed_rollout_is_counted_and_its_pod_is_listed():
    check([count(FAILED_ROLLOUT, "Replicas down", 1), cell(FAILED_ROLLOUT, REPLICAS, "State", "not started")])


def test_replicas_with_different_bottlenecks_show_them_all():
    pods = [pod(load=2, cause=cause) for cause in ("kv", "kv", "adapters", "decode")]
    check([cell(pods, MODELS, "Bottleneck", "kv, adapters, decode")])


def test_a_dead_replica_is_listed_however_many_are_busier():
    rows = panel("fleet", REPLICAS)["targets"][0]["expr"]
    pods = [DIES, *[pod()] * 25]
    dead = f"group(({rows}) and on (namespace, instance) kvgauge_engine_up == 0)"
    check([(pods, f"group by (instance) ({rows})", 20), (pods, dead, 1)])


def test_the_counts():
    pods = [pod(load=2, cause="kv"), DIES, pod(phase="loading"), pod(phase="silent"), pod(model="idle", load=0)] * 2
    counts = {"Replicas down": 2, "Sidecars silent": 2, "Replicas saturated": 2, "Replicas to add": 4}
    check([count(pods, title, value) for title, value in (counts | {"Replicas spare": 1}).items()])


def test_the_state_of_an_objective():
    def objective(slo, word, **latency):
        pods, query, code = cell([pod(latency=Latency(**latency))], "SLOs", "State", word)
        return pods, f'({query}) and on (slo) kvgauge_slo_objective_seconds{{slo="{slo}"}}', code

    check(
        [
            objective("ttft", "met", over_1s=1),
            objective("ttft", "missed", **LATE),
            objective("itl", "missed", mean_itl=0.048),
            objective("itl", "out of reach", mean_itl=0.06, out_of_reach="itl"),
            count([pod(latency=Latency(**LATE))], "SLOs missed", 1),
        ]
    )
