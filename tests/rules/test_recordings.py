"""The alerts over the real recordings, judged by what the clients saw. `pytest -s` prints the comparison."""

import statistics
from collections import defaultdict
from functools import cache

import pytest
import yaml

from tests.rules.replayed import pod, replayed
from tests.support.pages import about, client_log, recordings
from tests.support.prometheus import RULES, START, STEP

DEADLINE = 30
RIVALS = [
    {"alert": "plain", "expr": "kvgauge_kv_usage_ratio >= 0.8"},
    {"alert": "patient", "expr": "kvgauge_kv_usage_ratio >= 0.8", "for": "10s", "keep_firing_for": "3m"},
]
OURS = 'alertname=~"KVGauge.+",alertname!~"KVGaugeFramework.+"'
CONTENDERS = {
    "kvgauge": f'{OURS},severity!="info"',
    "KV >= 0.8": 'alertname="plain"',
    "KV >= 0.8, same waits": 'alertname="patient"',
    "framework": 'alertname=~"KVGaugeFramework.+",severity!="info"',
}


def phases(recording):
    return about(recording)["phases"]


def intends(recording, *intents):
    return [phase for phase in phases(recording) if phase["intent"] in intents]


@cache
def incidents(recording):
    """(start, end) of each spell of 10 s or more in which late requests wait, ignoring lulls of up to 5 s.

    A first token is late after 2 s, and after five times the median of the opening, light phase.
    """
    served = [request for request in client_log(recording) if request["ttft"] is not None]
    opening = phases(recording)[0]["name"]
    light = statistics.median(each["ttft"] for each in served if each["phase"] == opening)
    waits = sorted((each["send"], each["send"] + each["ttft"]) for each in served if each["ttft"] > max(2, 5 * light))
    spells = []
    for start, end in waits:
        if spells and start <= spells[-1][1] + 5:
            spells[-1][1] = max(end, spells[-1][1])
        else:
            spells.append([start, end])
    return [(start, end) for start, end in spells if end - start >= 10]


HEALTHY = [recording for recording in recordings() if not intends(recording, "overload", "stall", "down")]
STALLED = [recording for recording in recordings() if intends(recording, "stall")]
LONG_INCIDENTS = [
    (recording, start) for recording in recordings() for start, end in incidents(recording) if end - start >= DEADLINE
]


@cache
def fleet():
    return [pod(recording, namespace=recording) for recording in recordings()]


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory, alert_rules):
    rivals = tmp_path_factory.mktemp("rules") / "rivals.yaml"
    rivals.write_text(yaml.safe_dump({"groups": [{"name": "rivals", "rules": RIVALS}]}))
    with replayed(fleet(), rule_files=[alert_rules, RULES / "framework-alerts.yaml", rivals]) as prometheus:
        yield prometheus


def firing(prometheus, matchers):
    """For each recording, the seconds at which a matching alert was firing."""
    found = defaultdict(set)
    for result in prometheus.query(f"ALERTS{{{matchers}}}[1h]", prometheus.end):
        found[result["metric"]["namespace"]].update(at - START for at, _ in result["values"])
    return found


def delay(seconds, start):
    """Here rules run just after each scrape. A live Prometheus may run them up to one step later, so that is added."""
    return min((second + STEP - start for second in seconds if second >= start), default=float("inf"))


def test_healthy_runs_are_silent(prometheus):
    assert len(HEALTHY) >= 10
    assert set(firing(prometheus, CONTENDERS["kvgauge"])) & set(HEALTHY) == set()


@pytest.mark.parametrize(("recording", "start"), LONG_INCIDENTS, ids=[name for name, _ in LONG_INCIDENTS])
def test_an_incident_is_reported_in_time_and_not_before_it_starts(prometheus, recording, start):
    seconds = firing(prometheus, CONTENDERS["kvgauge"])[recording]
    assert delay(seconds, start) <= DEADLINE
    assert min(seconds) >= min(start, *(phase["start"] for phase in intends(recording, "overload", "stall")))


def test_stalls_page_while_they_last_and_nothing_else_pages(prometheus):
    pages = firing(prometheus, f'{OURS},severity="critical"')
    assert sorted(pages) == STALLED != []
    for recording in STALLED:
        [stall] = intends(recording, "stall")
        assert stall["start"] < min(pages[recording]) <= stall["end"]


@pytest.mark.parametrize("interval", [15, 30])
def test_slower_scrapes_change_only_the_delay(alert_rules, interval):
    with replayed(fleet(), interval=interval, rule_files=[alert_rules], major=3) as prometheus:
        reported = set(firing(prometheus, CONTENDERS["kvgauge"]))
        paged = set(firing(prometheus, f'{OURS},severity="critical"'))
    assert reported >= {recording for recording, _ in LONG_INCIDENTS}
    assert reported.isdisjoint(HEALTHY)
    assert paged <= set(STALLED)


def notifications(prometheus, matchers):
    """A recording for each time that its pages begin, or its warnings begin with no page to inhibit them."""
    pages = firing(prometheus, f'{matchers},severity="critical"')
    warnings = firing(prometheus, f'{matchers},severity!="critical"')
    for recording in recordings():
        for seconds in (pages[recording], warnings[recording] - pages[recording]):
            yield from (recording for second in seconds if second - STEP not in seconds)


def test_more_incidents_are_caught_with_less_noise_than_by_kv_usage(prometheus):
    caught, noise = {}, {}
    for name, matchers in CONTENDERS.items():
        seconds, sent = firing(prometheus, matchers), list(notifications(prometheus, matchers))
        delays = [delay(seconds[recording], start) for recording, start in LONG_INCIDENTS]
        caught[name] = [each for each in delays if each <= DEADLINE]
        noise[name] = sum(recording in HEALTHY for recording in sent)
        print(
            f"\n{name}: {len(sent)} notifications, {noise[name]} of them on the {len(HEALTHY)} healthy runs;",
            f"{len(caught[name])} of {len(delays)} incidents reported within {DEADLINE} s,",
            f"in a median of {statistics.median(caught[name]):.0f} s and at most {max(caught[name]):.0f} s",
        )
    assert len(caught["kvgauge"]) > len(caught["KV >= 0.8, same waits"])
    assert noise["kvgauge"] < noise["KV >= 0.8, same waits"]
