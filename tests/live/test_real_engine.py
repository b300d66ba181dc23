"""A real engine under load, the real sidecar and a real Prometheus. Opt in with --engine-url.

The engine needs prefix caching, a context of 1,024 tokens, and to be small enough for 96 clients to overload.
"""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
from pytest import approx

from tests.support import prometheus
from tests.support.processes import eventually, sidecar


@pytest.fixture
def engine(request):
    url = request.config.getoption("--engine-url")
    if not url:
        pytest.skip("needs a running engine: add --engine-url URL")
    with httpx.Client(base_url=url, trust_env=False, timeout=300) as client:
        yield client


@contextmanager
def clients(engine, count, shared, own, output, pause):
    """Sends requests until the block ends, and gives the usage that the engine reported for each."""
    model, stop, usages = engine.get("/v1/models").json()["data"][0]["id"], threading.Event(), []
    prefix = random.choices(range(300, 1000), k=shared)

    def client():
        while not stop.wait(pause):
            prompt = prefix + random.choices(range(300, 1000), k=own)
            body = {"model": model, "prompt": prompt, "max_tokens": output, "ignore_eos": True, "temperature": 0}
            usages.append(engine.post("/v1/completions", json=body).raise_for_status().json()["usage"])

    with ThreadPoolExecutor(count) as pool:
        running = [pool.submit(client) for _ in range(count)]
        try:
            yield usages
        finally:
            stop.set()
    for future in running:
        future.result()


def test_the_three_signals_reach_prometheus(engine):
    with sidecar("--engine-url", engine.base_url, "--window", 20) as gauge:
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
            with clients(engine, 1, shared=384, own=128, output=16, pause=0.3) as usages:
                eventually(lambda: len(usages) >= 40, 300)
                light = signals("light")
            assert light["prefix_hit_ratio"] == approx(0.75, abs=0.04)
            assert light["headroom_ratio"] > 0.5
            assert (light["saturated"], light["saturation_ratio"] < 0.8) == (0, True)
            cached = sum((usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0) for usage in usages)
            print("cached tokens: clients", cached, "kvgauge", value(f"{hits} >= {hits_before + cached}") - hits_before)
            assert value(hits) - hits_before == approx(cached, rel=0.01)

            with clients(engine, 96, shared=0, own=900, output=2, pause=0):
                value("min_over_time(kvgauge_saturated[15s]) == 1")
                heavy = signals("overloaded")
                assert value("kvgauge_bottleneck{cause='prefill'}") == 1
            assert heavy["saturation_ratio"] >= 1
            assert heavy["queue_delay_seconds"] > 1.5
            assert value("kvgauge_saturated == 0") == 0
