"""The signals on real engines, judged by what their clients saw."""

import runpy
from statistics import median

import pytest

from benchmarks import early_warning
from benchmarks.simulation.recording import record
from benchmarks.simulation.scenarios import sweep
from tests.support.pages import RECORDINGS, about, case, export, recordings, replayed
from tests.support.places import KVGAUGE, shared


@pytest.mark.parametrize("name", recordings())
def test_healthy_runs_are_quiet_and_overloads_have_their_cause(name):
    phases, run = about(name)["phases"], [one for one in replayed(name) if one.up]
    assert all(one.ranks[0].saturation.ratio is not None for one in run)
    overloads = [phase for phase in phases if phase["intent"] in ("overload", "stall")]
    if not overloads:
        assert not any(one.ranks[0].saturation.saturated for one in run)
    for phase in overloads[-1:]:
        causes = [
            one.ranks[0].saturation.cause for one in run if (phase["start"] + phase["end"]) / 2 < one.t < phase["end"]
        ]
        assert causes.count(phase["cause"] or "stall") >= 0.9 * len(causes)


def test_the_frozen_case_is_stalled_after_the_stall_interval():
    assert export(*case("vllm-frozen"), interval=10)("engine_stalled") == 1
    assert export(*case("vllm-frozen"), interval=3)("engine_stalled") == 0


def test_warnings_come_early_and_delays_are_near_the_clients():
    runs = early_warning.load_runs(RECORDINGS)
    for run in runs:
        assert run.highest_at_half_load() < 0.8
        if "ramp" in run.name:
            assert run.lead(lambda rank: rank.saturation.ratio >= 0.8) >= 15
        if "thrash" in run.name:
            assert run.lead(lambda rank: rank.cache.storm) >= 15
        else:
            assert not run.storm_seconds
    assert median(error for run in runs for error in run.delay_errors()) < 0.1


def scores(folder, every=1):
    scorer = runpy.run_path(str(shared("score.py")))
    runs = scorer["load_runs"](folder, every)
    others = [scorer["score"](rule, runs)["wrong s"] for rule in (scorer["PEERS"] | scorer["REFERENCE"]).values()]
    return scorer["score"](scorer["kvgauge_rule"](KVGAUGE), runs), min(others[:-1]), others[-1]


def assert_targets(ours, best_peer, reference):
    assert ours["wrong s"] <= min(best_peer / 5, reference / 2)
    assert ours["AQI"] >= 0.95
    assert ours["alarms"] <= 1.2 * ours["incidents"]
    assert ours["delay"] <= 2
    assert ours["cause"] >= 0.95
    assert ours["err under"] <= 0.07
    assert ours["err over"] <= 0.10
    assert ours["stall in"] <= 15
    assert ours["false stall"] == 0


def test_the_score_on_real_engines():
    assert_targets(*scores(RECORDINGS))


def test_the_score_with_every_fifth_page():
    ours, *others = scores(RECORDINGS, every=5)
    assert ours["wrong s"] <= min(others)


def test_the_score_on_the_simulated_sweep(tmp_path):
    shared("score.py")
    for scenario in sweep():
        record(scenario, 0).save(tmp_path / f"sim-{scenario.name}")
    assert_targets(*scores(tmp_path))
