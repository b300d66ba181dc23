"""A real engine under load, beside the real sidecar, a real Prometheus and a real browser."""

import random
import re

import pytest
from playwright.sync_api import expect
from pytest import approx

from tests.live.engine import cached_tokens, tokens
from tests.people.browser import chromium
from tests.support import prometheus
from tests.support.processes import eventually, sidecar

REFRESH = {"timeout": 60_000}  # milliseconds for the status page to catch up


@pytest.fixture
def page(engine):
    with chromium() as browser:
        yield browser.new_page()


def test_the_three_signals_reach_prometheus(engine):
    with sidecar("--engine-url", engine.url, "--window", 20) as gauge:
        job = {"job_name": "kvgauge", "static_configs": [{"targets": [f"127.0.0.1:{gauge.port}"]}]}
        with prometheus.running({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}) as server:

            def value(query):
                return float(eventually(lambda: server.query(query), 120)[0]["value"][1])

            def signals(phase):
                names = "headroom_ratio", "prefix_hit_ratio", "saturation_ratio", "saturated", "queue_delay_seconds"
                figures = {name: round(value(f"kvgauge_{name}"), 3) for name in names}
                print(phase, figures)
                return figures

            hits = "sum(kvgauge_prefix_hit_tokens_total)"
            hits_before = value(hits)
            with engine.clients(1, shared=384, own=128, output=16, pause=0.3) as usages:
                eventually(lambda: len(usages) >= 40, 300)
                light = signals("light")
            assert light["prefix_hit_ratio"] == approx(0.75, abs=0.04)
            assert light["headroom_ratio"] > 0.5
            assert (light["saturated"], light["saturation_ratio"] < 0.8) == (0, True)
            cached = cached_tokens(usages)
            print("cached tokens: clients", cached, "kvgauge", value(f"{hits} >= {hits_before + cached}") - hits_before)
            assert value(hits) - hits_before == approx(cached, rel=0.01)

            with engine.clients(96, own=900, output=2):
                value("min_over_time(kvgauge_saturated[15s]) == 1")
                heavy = signals("overloaded")
                assert value("kvgauge_bottleneck{cause='prefill'}") == 1
            assert heavy["saturation_ratio"] >= 1
            assert heavy["queue_delay_seconds"] > 1.5
            assert value("kvgauge_saturated == 0") == 0


def test_of_two_ranks_only_the_overloaded_one_is_saturated(engine, page):
    with sidecar("--engine-url", engine.url, "--window", 20) as gauge:
        if len(gauge.when(lambda metrics: metrics("engine_up")).all("headroom_ratio")) != 2:
            pytest.skip("needs a vLLM with --data-parallel-size 2")
        page.goto(gauge.url)
        with engine.clients(1, own=64, output=8, pause=2, rank=0), engine.clients(48, own=900, output=2, rank=1):
            metrics = gauge.when(lambda metrics: metrics("bottleneck", rank="1", cause="prefill"))
            assert metrics("saturated", rank="0") == 0
            assert metrics("saturation_ratio", rank="0") < 1 <= metrics("saturation_ratio", rank="1")
            loads = [sample.value for sample in metrics.all("saturation_ratio")]
            assert metrics("pod_saturation_ratio") == approx(sum(loads) / 2, rel=0.01)
            expect(page.locator("#ranks .state")).to_contain_text([re.compile("healthy|idle"), "saturated"], **REFRESH)
            expect(page.locator(".verdict")).to_contain_text("rank 1")
        gauge.when(lambda metrics: metrics("saturated", rank="1") == 0)


def test_a_restart_is_an_outage_and_then_a_fresh_start(engine, page):
    if not engine.command:
        pytest.skip("needs --engine-command, to restart the engine")
    with sidecar("--engine-url", engine.url, "--window", 20) as gauge:
        page.goto(gauge.url)
        with engine.clients(1, shared=384, own=128, output=16, pause=0.3) as usages:
            eventually(lambda: len(usages) >= 20, 300)

        engine.stop()
        try:
            down = gauge.when(lambda metrics: metrics("engine_up") == 0)
            assert not down.all("saturation_ratio") + down.all("headroom_ratio")
            expect(page.locator(".verdict")).to_contain_text(
                re.compile(r"down.*since.*\d\d:\d\d", re.I | re.S), **REFRESH
            )
            assert page.title().startswith("down")
        finally:
            engine.start()

        gauge.when(lambda metrics: metrics("engine_up"))
        with engine.clients(1, shared=128, own=384, output=16, pause=0.3) as usages:
            eventually(lambda: len(usages) >= 30, 300)
            metrics = gauge.metrics()
        assert not any(sample.value for sample in metrics.all("saturated") + metrics.all("engine_stalled"))
        assert metrics.all("prefix_hit_ratio")[0].value == approx(0.25, abs=0.04)  # the old engine's was 0.75
        expect(page.locator(".verdict.ok")).to_be_visible(**REFRESH)
        expect(page.locator(".incident")).to_contain_text("down")


def test_kv_events_tell_that_a_larger_pool_would_bring_hits(engine, request):
    if not (address := request.config.getoption("--engine-events", None)):
        pytest.skip("needs --engine-events, and an engine that publishes KV events")
    with sidecar("--engine-url", engine.url, "--kv-events", address, "--window", 30) as gauge:
        pool = gauge.when(lambda metrics: metrics("engine_up")).all("kv_capacity_tokens")[0].value
        documents = [tokens(512) for _ in range(round(3 * pool / 512))]  # in turn, each is evicted before it returns

        def settled():
            usages = [engine.complete(document + random.sample(document, 32), 1, rank=0) for document in documents]
            assert cached_tokens(usages) == 0
            metrics = gauge.metrics()
            potential = {s.labels["cache"]: s.value for s in metrics.all("prefix_potential_hit_ratio", rank="0")}
            return potential.get("4x", 0) > 0.9 and potential

        potential = eventually(settled, 300)
        assert potential == approx({"2x": 0, "4x": 512 / 544, "8x": 512 / 544, "unlimited": 512 / 544}, abs=0.05)
