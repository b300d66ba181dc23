import pytest

from tests.engines.renderers import State, dynamo_frontend, dynamo_worker, lines, sglang, trtllm, vllm, without
from tests.support.pages import assess, export
from tests.support.places import shared

STATE = State()


@pytest.mark.parametrize(("render", "engine"), [(vllm, "vllm"), (sglang, "sglang"), (trtllm, "tensorrt-llm")])
def test_a_worker_with_its_engines_series_is_that_engine(render, engine):
    page = export(dynamo_worker(State(used=0)) + render(STATE))
    assert (page("engine_info", engine=engine), page("headroom_ratio")) == (1, 0.625)


def test_the_workers_gauge_stands_in_where_the_engines_is_missing():
    page = export(shared("captures/dynamo/v1.4.2-worker-synthetic.prom").read_text())
    assert (page("engine_info", engine="tensorrt-llm"), page("kv_usage_ratio")) == (1, 0.314)


def test_a_placeholder_is_no_empty_pool():
    page = export(lines("dynamo_component_", 'model="m"', gpu_cache_usage_percent=0, total_blocks=0))
    assert (page("engine_up"), page("headroom_ratio")) == (1, None)


def test_old_workers_are_read_by_their_blocks():
    page = export(lines("dynamo_component_kvstats_", "", active_blocks=25, total_blocks=100, gpu_cache_usage_percent=7))
    assert page("headroom_ratio") == 0.75


def test_a_prefill_worker_is_known_by_its_component():
    assert export(dynamo_worker(STATE, component="prefill"))("headroom_ratio", role="prefill") == 0.625


def test_a_frontend_whose_workers_report_no_cached_tokens_has_no_hit_rate():
    assert export(without(dynamo_frontend(STATE), "cached")).quality("hit_rate") == "absent"


@pytest.mark.parametrize(("gauge", "rejected"), [("active_requests", 0), ("inflight_requests", None)])
def test_a_frontend_that_can_count_refusals_has_had_none_yet(gauge, rejected):
    assert export(lines("dynamo_frontend_", 'model="m"', **{gauge: 3}))("requests_rejected_total") == rejected


def test_a_frontend_has_the_slots_of_all_its_decoding_workers():
    kinds = ["prefill", "decode", "decode", "decode"]
    workers = (
        ("worker_active_decode_blocks", f'worker_id="{n}",worker_type="{kind}"', 9) for n, kind in enumerate(kinds)
    )
    fleet = lines("dynamo_frontend_", "", *workers, ("model_max_num_seqs", 'model="m"', 256))
    assert assess(dynamo_frontend(STATE) + fleet).ranks[0].reading.slots == 768


def test_a_frontend_that_does_not_list_its_workers_has_no_load():
    pages = [dynamo_frontend(STATE._replace(running=200, waiting=0).after(t)) for t in range(0, 60, 10)]
    page = export(*pages)
    assert (page("requests_running"), page("saturation_ratio"), page("pod_saturation_ratio")) == (200, None, None)
