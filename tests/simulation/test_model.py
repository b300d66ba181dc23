from dataclasses import replace
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from benchmarks.simulation.machines import CPU, H100_8B, H100_70B
from benchmarks.simulation.recording import Phase, Scenario, record
from benchmarks.simulation.scenarios import overload
from benchmarks.simulation.server import Server
from benchmarks.simulation.validation import gauge
from benchmarks.simulation.workload import Clients, Request, Shape, poisson


def serve(machine, *requests):
    server = Server(machine, Random(0))
    for request in requests:
        server.submit(request)
    return server


def read(server, now, *names):
    return [gauge([server.page(now)], name) for name in names]


@given(st.randoms(use_true_random=True), st.sampled_from([1, 2]), st.sampled_from([0, 100, 256]), st.integers(16, 900))
def test_every_token_and_block_is_accounted_for(random, batches, prefix, budget):
    shape = Shape(300, 150, prefix, 3, jitter=0.9)
    requests = [shape.draw(time, random) for time in poisson(10, 0, 5, random)]
    machine = replace(CPU, pool_tokens=2048, batches_in_flight=batches, token_budget=budget)
    server = serve(machine, *requests)
    for second in range(5, 15):
        assert 0 <= read(server, second, "kv_cache_usage_perc")[0] <= 1
    server.run_until(1e6)
    prompts, outputs = sum(r.prompt for r in requests), sum(r.output for r in requests)
    cached = sum(r.cached for r in requests)
    expected = {
        "kv_cache_usage_perc": 0,
        "num_requests_running": 0,
        "prompt_tokens_total": prompts,
        "prefix_cache_queries_total": prompts,
        "prefix_cache_hits_total": cached,
        "generation_tokens_total": outputs,
        "iteration_tokens_total_sum": prompts - cached + outputs,
        "inter_token_latency_seconds_count": outputs - len(requests),
        "inter_token_latency_seconds_sum": sum(r.end - r.first_token for r in requests),
        "num_preemptions_total": sum(r.preemptions for r in requests),
    }
    assert read(server, 1e6, *expected) == approx(list(expected.values()))


def test_a_long_prefill_moves_usage_and_lookups_but_no_token_counter():
    server = serve(H100_70B, Request(0, 185_000, 10))
    counters = "prefix_cache_queries_total", "prompt_tokens_total", "iteration_tokens_total_count"
    early, *_ = read(server, 5, "kv_cache_usage_perc")
    assert read(server, 25, *counters) == [185_000, 0, 0]
    assert read(server, 25, "kv_cache_usage_perc")[0] > early > 0
    assert read(server, 35, *counters) == [185_000, 185_000, 10]


@pytest.mark.parametrize(("listen_seconds", "waiting"), [(1, 1), (0, 0)])
def test_an_arrival_during_a_step_shows_as_waiting_only_if_the_core_listens(listen_seconds, waiting):
    machine = replace(CPU, noise=0, listen_seconds=listen_seconds)
    first = Request(0, 500, 10)
    server = serve(machine, first, Request(0.01, 500, 10))
    assert read(server, 0.1, "num_requests_running", "num_requests_waiting") == [0, 0]
    assert read(server, 0.2, "num_requests_running", "num_requests_waiting") == [1, waiting]


def test_the_least_recently_used_prefix_is_evicted():
    order = [0, 1, 0, 2, 0, 1]
    requests = [Request(10 * turn, 1030, 1, (prefix, 1024)) for turn, prefix in enumerate(order)]
    serve(replace(CPU, pool_tokens=2 * 1024 + 2 * 32), *requests).run_until(100)
    assert [request.cached for request in requests] == [0, 0, 1024, 0, 1024, 0]


def test_the_newest_request_is_preempted_when_the_pool_runs_out():
    old, new = Request(0, 300, 400), Request(0.01, 300, 400)
    serve(replace(CPU, pool_tokens=1024), old, new).run_until(100)
    assert (old.preemptions, new.preemptions) == (0, 1)
    assert new.longest_gap > 1 > old.longest_gap


def test_a_refused_request_is_counted_and_never_rendered():
    server = serve(replace(CPU, max_unfinished=3), *(Request(0, 100, 10) for _ in range(5)))
    assert read(server, 10, "admission_rejections_total", "request_render_duration_seconds_count") == [2, 3]


def test_a_frozen_engine_moves_only_its_count_of_arrivals():
    server = serve(CPU, Request(0, 100, 1000))
    server.freeze(1)
    before = server.page(1).splitlines()
    late = Request(2, 100, 10)
    server.submit(late)
    changed = set(server.page(30).splitlines()) - set(before)
    assert changed
    assert all(line.startswith("vllm:request_render_duration_seconds") for line in changed)
    server.thaw(30)
    server.run_until(60)
    assert late.first_token == approx(30, abs=0.1)


def test_a_gpu_batches_decodes_almost_for_free():
    assert H100_8B.cost.seconds(64, 64, 0, 0) < 1.1 * H100_8B.cost.seconds(1, 1, 0, 0)


@pytest.mark.parametrize(
    ("shape", "cause"), [(Shape(320, 320), "kv"), (Shape(900, 2), "prefill"), (Shape(64, 96), "slots")]
)
def test_labels_match_those_of_the_real_runs_with_the_same_requests(shape, cause):
    phases = record(Scenario("run", CPU, shape, overload(1.5))).about["phases"]
    labels = [(phase["intent"], phase["cause"]) for phase in phases]
    assert labels == [("healthy", None), ("overload", cause), ("drain", None), ("healthy", None), ("drain", None)]


def test_the_seed_alone_decides_a_run():
    scenario = Scenario("run", CPU, Shape(256, 32), [Phase("light", 10, 0.3)])
    assert record(scenario, 1) == record(scenario, 1)
    assert record(scenario, 1).requests != record(scenario, 2).requests


@given(st.randoms(use_true_random=True), st.sampled_from([1, 2]), st.sampled_from([0, 3]), st.sampled_from([None, 4]))
def test_nothing_leaks_with_drafts_adapters_conversations_and_aborts(random, batches, drafts, timeout):
    shape = Shape(120, 40, 64, 2, conversations=6, turns=2, adapters=3, acceptance=0.7, patience=3, timeout=timeout)
    clients = Clients(shape, random)
    requests = [clients.draw(time) for time in poisson(15, 0, 4, random)]
    machine = replace(CPU, pool_tokens=4096, batches_in_flight=batches, draft_tokens=drafts, max_loras=2)
    server = serve(machine, *requests)
    gauges = "kv_cache_usage_perc", "num_requests_running", "num_requests_waiting"
    server.run_until(1e6)
    finished = [request for request in requests if not request.aborted]
    assert read(server, 1e6, *gauges, "e2e_request_latency_seconds_count") == [0, 0, 0, len(finished)]
    assert all(request.generated == request.output for request in finished)
    assert not server.ranks[0].metrics.adapters


def test_accepted_drafts_give_several_tokens_for_one_observed_gap():
    server = serve(replace(H100_8B, draft_tokens=3), Request(0, 100, 1501, acceptance=0.5))
    names = "spec_decode_num_drafts_total", "spec_decode_num_accepted_tokens_total", "inter_token_latency_seconds_count"
    assert read(server, 100, *names) == [800, 700, 800]  # 0.5 + 0.25 + 0.125 accepted in each step
    assert read(server, 100, "generation_tokens_total") == [1501]


def test_a_request_without_an_adapter_slot_is_deferred_and_overtaken():
    first, other, later = (Request(n / 100, 100, 200, adapter=name) for n, name in enumerate("aba"))
    server = serve(replace(CPU, max_loras=1), first, other, later)
    page = server.page(1)
    assert 'reason="deferred"} 1.0' in page
    assert 'lora_requests_info{max_lora="1",running_lora_adapters="a",waiting_lora_adapters="a"}' in page
    server.run_until(100)
    assert later.first_token < first.end < later.end < other.first_token


def test_clients_that_give_up_leave_the_queue_and_are_never_counted_as_finished():
    cut_off, unserved, patient = Request(0, 99, 999, timeout=2), Request(0, 99, 9, patience=1), Request(0, 99, 9)
    server = serve(replace(CPU, slots=1), cut_off, unserved, patient)
    assert [read(server, now, "num_requests_waiting")[0] for now in (0.5, 1.5, 2.5)] == [2, 1, 0]
    counts = "request_render_duration_seconds", "time_to_first_token_seconds", "e2e_request_latency_seconds"
    assert read(server, 10, *(f"{name}_count" for name in counts)) == [3, 2, 1]


@pytest.mark.parametrize(("pool_tokens", "hits"), [(400_000, (0.8, 0.95)), (20_000, (0, 0.1))])
def test_a_later_turn_finds_its_conversation_only_if_the_pool_kept_it(pool_tokens, hits):
    shape, phases = Shape(200, 20, conversations=64), [Phase("light", 10, 0.3)]
    log = record(
        Scenario("run", replace(H100_8B, pool_tokens=pool_tokens, slots=4), shape, phases, warm_up=60)
    ).requests
    assert hits[0] <= sum(r["cached_tokens"] for r in log) / sum(r["prompt_tokens"] for r in log) <= hits[1]
