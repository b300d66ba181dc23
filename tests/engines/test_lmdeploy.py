import json

import pytest

from kvgauge.engines.lmdeploy import LmDeploy
from tests.engines.renderers import MODEL, State, lines, lmdeploy, without
from tests.support.pages import assess, export

STATE = State()


@pytest.mark.parametrize(("settings", "quality"), [({}, "bound"), ({"cached_blocks": "free"}, "exact")])
def test_headroom_is_a_bound_unless_the_operator_knows_better(settings, quality):
    page = export(lmdeploy(STATE), **settings)
    assert (page("headroom_ratio"), page.quality("headroom")) == (0.625, quality)


@pytest.mark.parametrize("pages", [1, 60])
def test_a_warm_idle_server_is_not_saturated(pages):
    page = export(*[lmdeploy(State(used=63_000, evictable=0, free=1000, running=0, waiting=0))] * pages, interval=2)
    assert (page("saturated"), page("saturation_ratio"), page("engine_stalled")) == (0, 0, 0)


@pytest.mark.parametrize("waiting", [1, 2])
def test_a_short_queue_caught_by_one_tick_is_no_standing_queue(waiting):
    """The gauges are then ten seconds old, while requests come and go."""
    pages = [lmdeploy(STATE.after(t)._replace(waiting=waiting if t >= 30 else 0)) for t in range(0, 40, 2)]
    assert [export(*pages[:end], interval=2)("saturated") for end in range(16, 21)] == [0] * 5


def test_a_hit_counter_that_has_never_moved_is_no_hit_rate():
    assert export(lmdeploy(STATE._replace(cached=0))).quality("hit_rate") == "absent"


def test_gauges_that_outlive_the_work_are_no_stall():
    assert export(*[lmdeploy(STATE._replace(waiting=0))] * 7, interval=2)("engine_stalled") == 0


def test_a_growing_queue_saturates():
    pages = [lmdeploy(STATE.after(t)._replace(waiting=t // 10 * 30)) for t in range(0, 40, 2)]
    assert export(*pages, interval=2)("saturated") == 1


def test_old_releases_tell_the_front_queue_by_unfinished_requests():
    old = without(lmdeploy(STATE), "num_api", "cached")
    page = export(old + lines("lmdeploy:", f'{MODEL},engine="0"', num_requests_unfinished=20))
    assert (page("requests_waiting"), page.quality("hit_rate")) == (8, "absent")


def test_a_queue_for_handles_shows_how_many_there_are():
    assert assess(lmdeploy(STATE._replace(waiting=0))).ranks[0].reading.slots is None
    assert (
        assess(lmdeploy(STATE), lmdeploy(STATE.after(10)._replace(running=1, waiting=0))).ranks[0].reading.slots == 14
    )


@pytest.mark.parametrize(
    ("answer", "tokens"), [(json.dumps({"num_gpu_blocks": 1000, "block_size": 64}), 64_000), ("{", None), (None, None)]
)
def test_capacity_comes_from_json_within_json(answer, tokens):
    assert LmDeploy.facts({"/distserve/engine_info": answer}).capacity_tokens == tokens


def test_a_front_queue_below_zero_does_not_hide_the_engines():
    page = export(lines("lmdeploy:", MODEL, num_requests_waiting=6, num_api_requests_waiting=-1))
    assert (page("requests_waiting"), page.quirks) == (6, {"lmdeploy_negative_queue"})
