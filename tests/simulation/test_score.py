"""The scorer, on runs that are small enough to score by hand."""

import subprocess
import sys

from pytest import approx

from benchmarks.runs import Run, spans
from benchmarks.score import PEERS, REFERENCE, Verdict, score
from tests.support.places import ROOT


def request(send, ttft, phase, **more):
    return {"send": send, "ttft": ttft, "end": send + (ttft or 0), "status": "ok", "phase": phase} | more


def overloaded(waiting=lambda second: 0, intent="overload"):
    """One request a second on an engine that serves four, then two that wait from 40 to 59 s."""
    phases = [
        {"name": "light", "start": 0, "end": 40, "intent": "healthy", "arrivals": "poisson"},
        {"name": "peak", "start": 40, "end": 60, "intent": intent, "cause": "kv", "load": 2},
    ]
    log = [request(second, 0.1, "light") for second in range(40)]
    log += [request(40, 8, "peak"), request(52, None, "peak", status="aborted", end=59)]
    scrapes = [{"t": t, "body": f'vllm:num_requests_waiting{{engine="0"}} {waiting(t)}\n'} for t in range(100)]
    return Run("run", {"capacity_rps": 4, "phases": phases}, scrapes, log)


def test_spans_join_across_short_gaps():
    assert spans([9, 1, 2, 5], gap=2) == [range(1, 6), range(9, 10)]
    assert spans([]) == []


def test_an_incident_covers_late_and_abandoned_requests():
    assert overloaded().incidents == [range(40, 60)]


def test_missed_and_false_seconds_causes_and_load_errors():
    def rule(run):
        return [Verdict(t < 3 or 44 <= t < 75, 0.5, "kv" if t < 56 else "slots") for t in range(100)]

    assert score(rule, [overloaded()]) == approx(
        {"wrong s": 12, "missed": 4, "false": 3 + 5, "AQI": 2 / 3, "alarms": 2, "incidents": 1, "delay": 4}
        | {"cause": 12 / 16, "err under": 0.25, "err over": 1.5, "stall in": 0, "false stall": 0}
    )


def test_a_frozen_run_counts_only_towards_stalls():
    figures = score(
        lambda run: [Verdict(True, 1, stalled=47 <= t < 72) for t in range(100)], [overloaded(intent="stall")]
    )
    assert (figures["stall in"], figures["false stall"], figures["wrong s"]) == (7, 2, 0)


def test_the_other_rules_read_the_queue():
    run = overloaded(lambda second: max(second - 39, 0) if second < 60 else 0)
    assert [score(rule, [run])["missed"] for rule in (PEERS | REFERENCE).values()] == [20, 4, 4, 3]


def test_a_folder_without_runs_is_named(tmp_path):
    command = [sys.executable, "-m", "benchmarks.score", tmp_path]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, f"{tmp_path} holds no runs" in result.stderr) == (2, True)
