from pytest import approx

from tests.signals.synthetic import Engine


def test_the_hit_ratio_follows_its_window_and_is_absent_with_no_traffic():
    engine = Engine(settings={"window": 20})
    assert engine.run(30, serves=5, hit=0.8)[-1].cache.hit_ratio == approx(0.8)
    assert engine.run(10, serves=5, hit=0.2)[-1].cache.hit_ratio == approx(0.5)
    assert engine.run(21)[-1].cache.hit_ratio is None


def test_a_cold_cache_is_warming_and_an_uncacheable_workload_is_not():
    ranks = Engine().run(60, serves=5)
    assert (ranks[5].cache.warming, ranks[-1].cache.warming) == (True, False)


def test_evictions_begin_when_the_pool_has_filled_and_enter_the_score():
    ranks = Engine().run(400, serves=1, running=2, hit=0.6)
    assert ranks[150].cache.eviction_ratio == 0
    cache = ranks[-1].cache
    assert (cache.eviction_ratio, cache.eviction_quality) == (approx(60 * 500 / 100_000), "estimate")
    assert (cache.throughput_ratio, cache.efficiency) == (1, approx(0.6 * 0.7))


def test_the_score_is_absent_when_a_factor_is():
    assert Engine(capacity_tokens=None).run(30, serves=1, hit=0.6)[-1].cache.efficiency is None


def test_preemptions_make_recomputation():
    assert Engine().run(30, serves=10)[-1].cache.recompute_ratio == 0
    assert Engine().run(30, serves=10, gains={"preemptions": 1})[-1].cache.recompute_ratio == approx(1 / 12)


def storms(**change):
    engine = Engine()
    engine.run(120, serves=20, hit=0.8)
    return [rank.cache.storm for rank in engine.run(90, **{"serves": 20, "hit": 0.8} | change)]


def test_a_storm_needs_both_faster_evictions_and_a_falling_hit_rate():
    assert all(storms(hit=0.2)[3:50])
    assert not any(storms(serves=60))
    assert not any(storms(serves=4, hit=0.2)[6:])


def test_headroom_in_requests_and_in_time():
    rank = Engine().run(40, serves=1, running=5, headroom=lambda second: 0.9 - second / 100)[-1]
    assert (rank.headroom_requests, rank.exhaustion_seconds) == (50_000 // 1100, approx(50))


def test_a_pool_that_wavers_or_has_stopped_filling_is_not_running_out():
    assert {rank.exhaustion_seconds for rank in Engine(headroom=0.5).run(60, headroom=lambda s: 0.5 - s % 3 / 10)} == {
        None
    }
    assert Engine().run(40, headroom=lambda second: 0.9 - min(second, 25) / 50)[-1].exhaustion_seconds is None


def test_a_good_cache_that_goes_idle_is_not_warming():
    engine = Engine()
    engine.run(30, serves=1, hit=0.9)
    assert not engine.run(120)[-1].cache.warming


def test_kv_handed_over_by_a_prefill_worker_evicts_too():
    ranks = Engine(role="decode").run(120, serves=1, running=2, gains={"prefilled_tokens": 1})
    assert ranks[-1].cache.eviction_ratio == approx(0.32)


def test_throughput_recovers_within_a_window():
    engine = Engine()
    engine.run(60, serves=10, running=20)
    engine.run(40, gains={"arrived": 10})
    assert engine.run(61, serves=1, running=2)[-1].cache.throughput_ratio == 1
