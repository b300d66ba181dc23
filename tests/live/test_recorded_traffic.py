"""Recordings of real engines under awkward traffic, judged by what their clients saw. These need no engine."""

from dataclasses import replace
from statistics import mean

import pytest
from pytest import approx

from benchmarks import advice
from benchmarks.itl_forecast import forecasts
from benchmarks.runs import Run, read_rows
from benchmarks.score import measured_capacity
from tests.support.places import DATA, ROOT

TRAFFIC = ROOT / "benchmarks" / "traffic"


def vllm(name):
    return Run.load(TRAFFIC / f"vllm-0.36.0-{name}")


def seen(run, phase=None, **settings):
    """The rank at each scrape of the run, or of the second half of one phase."""
    start, end = (run.phase(phase)["start"], run.phase(phase)["end"]) if phase else (-1e9, 1e9)
    return [one.ranks[0] for one in run.assess(**settings) if not phase or (start + end) / 2 <= one.t < end]


def load(ranks):
    return mean(rank.saturation.ratio for rank in ranks)


def causes(ranks):
    return {rank.saturation.cause for rank in ranks}


def test_tool_calls_and_json_mode_queue_for_slots():
    run = vllm("tools-and-json")
    overload = seen(run, "overload")
    assert causes(overload) == {"slots"}
    assert load(overload) == approx(run.arrival_rate(run.phase("overload")) / measured_capacity(run), rel=0.15)


def test_counting_tokens_leaves_an_idle_engine_idle():
    run = vllm("token-counting")
    assert not any(rank.saturation.stalled or rank.saturation.saturated for rank in seen(run))
    assert load(seen(run, "counting")) < 0.05


def test_a_retry_storm_is_an_overload_in_which_nothing_completes():
    run = vllm("retry-storm")
    storm = seen(run, "storm")
    assert not any(rank.saturation.stalled for rank in seen(run))
    assert causes(storm) == {"slots"}
    assert all(rank.saturation.clients_give_up and rank.saturation.nothing_completes for rank in storm)
    assert load(storm) == approx(run.phase("storm")["load"], rel=0.25)
    assert causes(seen(run, "recovered")) == {None}


@pytest.mark.parametrize("users", [18, 30])
def test_the_load_of_fixed_users_is_the_replicas_that_would_seat_them(users):
    assert load(seen(vllm("users-on-6-slots"), f"users-{users}")) == approx(users / 6, rel=0.1)


def test_a_full_decode_worker_is_saturated_and_its_prefill_worker_is_not():
    decode = vllm("prefill-decode")
    assert causes(seen(decode, "long-answers")) == {"slots"}
    prefill = seen(replace(decode, scrapes=read_rows(TRAFFIC / decode.name / "prefill-scrapes.jsonl.gz")))
    assert max(sum(rank.reading.blocked.values()) for rank in prefill) > 30
    assert not any(rank.saturation.stalled or rank.saturation.saturated for rank in prefill)
    assert max(rank.saturation.ratio for rank in prefill) < 0.3  # three prompts a second, of 15 ms each


@pytest.mark.parametrize(
    "folder", [DATA / "traffic" / "vllm-0.36.0-sweep-wide", *sorted(TRAFFIC.glob("*-sweep-*"))], ids=lambda f: f.name
)
def test_light_traffic_foretells_the_rate_that_keeps_an_itl(folder):
    assert mean(step.error for step in forecasts(Run.load(folder))) <= 0.2


@pytest.mark.parametrize("cause", advice.CAUSES)
def test_the_advice_ended_the_overload_as_foretold(cause):
    trial = advice.trial(cause)
    assert trial.load_before > 1.2
    assert trial.incidents == 0
    assert trial.load == approx(trial.foretold.load.likely, rel=0.25)
