"""The model beside real vLLM 0.36 recordings, and beside the reported H100 experiment."""

import gzip
import json

import pytest
from prometheus_client.parser import text_string_to_metric_families
from pytest import approx

from benchmarks.simulation.recording import record
from benchmarks.simulation.scenarios import h100_experiment
from benchmarks.simulation.validation import RUNS, compare, gauge
from tests.support.places import DATA


@pytest.mark.parametrize("run", RUNS)
def test_the_same_requests_give_the_same_figures(run):
    real, simulated = compare(DATA / "recordings", run)
    assert simulated.capacity == approx(real.capacity, rel=0.25)  # the real core's speed drifts by 20%
    assert simulated.first_token == approx(real.first_token, rel=0.25, abs=0.04)
    assert simulated.usage == approx(real.usage, abs=0.05)
    assert simulated.running == approx(real.running, rel=0.05, abs=0.75)
    assert simulated.waiting == approx(real.waiting, rel=0.2, abs=0.5)


def samples(page):
    return [(family.type, sample) for family in text_string_to_metric_families(page) for sample in family.samples]


def series(page):
    return {
        (kind, sample.name, frozenset((sample.labels | {"model_name": ""}).items()))
        for kind, sample in samples(page)
        if sample.name != "vllm:cache_config_info"
    }


def test_every_series_is_on_a_real_page_with_the_same_type_labels_and_buckets():
    with gzip.open(DATA / "recordings" / "vllm-0.36.0-overload-kv" / "scrapes.jsonl.gz") as lines:
        real = series(json.loads(next(lines))["body"])
    simulated = series(record(h100_experiment(2)).scrapes[-1]["body"])
    assert simulated <= real
    bucketed = ("vllm:time_to_first_token", "vllm:inter_token_latency", "vllm:request_queue_time")
    assert {each for each in real if each[0] == "histogram" and each[1].startswith(bucketed)} <= simulated


@pytest.mark.parametrize(("output", "running", "usage", "cause"), [(2, 20, 0.32, "prefill"), (200, 60, 1, "kv")])
def test_the_h100_experiment(output, running, usage, cause):
    recording = record(h100_experiment(output))
    phase = recording.about["phases"][1]
    pages = [scrape["body"] for scrape in recording.scrapes if phase["end"] - 50 <= scrape["t"] < phase["end"]]
    assert (phase["intent"], phase["cause"]) == ("overload", cause)
    assert gauge(pages, "num_requests_running") == approx(running, rel=0.2)
    assert gauge(pages, "kv_cache_usage_perc") == approx(usage, abs=0.05)
    assert gauge(pages[-10:], "num_requests_waiting") > gauge(pages[:10], "num_requests_waiting") + 50
