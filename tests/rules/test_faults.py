"""The rules over recordings of faults and their look-alikes, as kvgauge itself reads them."""

import pytest

from tests.rules.replayed import pod, replayed
from tests.support.places import DATA
from tests.support.prometheus import START

# Most of these recordings are too short for the alerts that wait five minutes or more.
ALERTS = {
    "idle-token-counts": set(),
    "caching-proxy": set(),
    "prefill-behind-full-decode": set(),
    "llamacpp-page-blocked": set(),
    "load-balanced-url": set(),
    "retry-storm": {"PodSaturated"},
    "lora-two-adapters": {"PodSaturated"},
    "drafts-rejected": {"DraftAcceptanceCollapsed"},
    "blocks-leaked": {"KVBlocksLeaked"},
    "transfers-never-end": {"EngineStalled"},
}


@pytest.fixture(scope="module")
def prometheus(alert_rules):
    pods = [pod(DATA / "faults" / f"{name}.jsonl.gz", namespace=name, pod="engine-0") for name in ALERTS]
    for role in ("prefill", "decode"):
        pods.append(pod(DATA / "systems" / f"vllm-pd-backpressure-{role}", {"role": role}, namespace="pair", pod=role))
    with replayed(pods, rule_files=[alert_rules], major=3) as server:
        yield server


def fired(prometheus, matchers):
    found = prometheus.query(f"ALERTS{{{matchers}}}[1h]", prometheus.end)
    return {each["metric"]["alertname"].removeprefix("KVGauge") for each in found}


@pytest.mark.parametrize("name", ALERTS)
def test_a_fault_raises_its_own_alert_and_no_other(prometheus, name):
    assert fired(prometheus, f'namespace="{name}"') == ALERTS[name]


def test_a_full_decode_worker_is_blamed_for_the_backlog_on_its_prefill_worker(prometheus):
    def load(level, role):
        (result,) = prometheus.query(f'{level}:kvgauge_saturation:ratio{{namespace="pair", role="{role}"}}', START + 35)
        return float(result["value"][1])

    # Arrivals end at 36 s, when the first long answers have only just ended and the decode worker's capacity is still
    # being learned. By the clients' log, the loads are 0.43 and about 7.5.
    assert load("model", "prefill") == pytest.approx(0.43, abs=0.1)
    assert max(3, load("pod", "decode")) < load("model", "decode") < 9
    assert fired(prometheus, 'namespace="pair", role="prefill"') == set()
