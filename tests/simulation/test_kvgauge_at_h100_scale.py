from itertools import groupby

import pytest

from benchmarks.simulation.recording import record
from benchmarks.simulation.scenarios import h100_experiment


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("output", "cause"), [(2, "prefill"), (200, "kv")])
def test_kvgauge_names_the_cause_in_each_half_of_the_experiment(output, cause, seed):
    recording = record(h100_experiment(output), seed)
    overload = recording.about["phases"][1]
    seen = {one.t: one.ranks[0].saturation for one in recording.assess()}
    assert not any(each.saturated for t, each in seen.items() if t < overload["start"])
    assert all(each.saturated for t, each in seen.items() if overload["start"] + 30 <= t < overload["end"])
    causes = [each.cause for t, each in seen.items() if each.saturated and t < overload["end"]]
    # With 200 output tokens the pool takes about 12 s to fill, and until then prefill really is the limit.
    assert [name for name, _ in groupby(causes)] in ([cause], ["prefill", cause])
    assert all(each.cause == cause for t, each in seen.items() if overload["start"] + 20 <= t < overload["end"])
