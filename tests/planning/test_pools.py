"""The planner against what real servers logged and reported."""

import csv
from statistics import fmean

import pytest

from benchmarks import kv_prediction
from tests.support.places import DATA

POOLS = DATA / "pools"
ROWS = list(csv.DictReader((POOLS / "pools.tsv").read_text().splitlines(), delimiter="\t"))


@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row['config']}-{row['kv_dtype']}")
@pytest.mark.parametrize("name_engine", [False, True])
def test_capacity_is_what_the_engine_logged(answer, row, name_engine):
    result = answer(
        *("--model", POOLS / row["config"], "--kv-memory", f"{row['kv_gib_per_gpu']}GiB"),
        *("--tensor-parallel", row["tensor_parallel"], "--kv-dtype", row["kv_dtype"]),
        *(("--engine", row["engine"]) if name_engine else ()),
    )
    assert result["capacity_tokens"] == pytest.approx(int(row["tokens"]), rel=0.005)


def test_tokens_in_use_are_predicted_from_the_clients_view():
    phases = kv_prediction.phases()
    assert len(phases) >= 20
    assert fmean(abs(phase.error(phase.predicted)) for phase in phases) < 0.06
