"""What holds for every adapter, whatever the values on the page."""

import math
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.engines import renderers as r
from tests.support.pages import export

tokens = st.integers(0, 10_000).map(lambda blocks: blocks * r.BLOCK)
states = st.builds(
    r.State,
    used=tokens,
    evictable=tokens,
    free=tokens.filter(bool),
    running=st.integers(0, 300),
    waiting=st.integers(0, 300),
)
nonsense = st.sampled_from(["NaN", "-nan", "+Inf", "-Inf", "-1", "-0.39", "0", "1.5", "1e308", "1e-308", "word"])


def sglang_with_many_ranks(s):
    ranks = "".join(r.sglang_rank(s, f'dp_rank="{rank // 2}",tp_rank="{rank}"') for rank in range(4))
    evictions = "".join(
        f'sglang:evicted_tokens_total{{dp_rank="{rank // 2}",tp_rank="{rank}"}} 7\n' for rank in range(4)
    )
    return ranks + evictions + r.sglang_server(s)


def trtllm_with_a_stale_process(s):
    return r.trtllm(s, rank="") + r.without(r.trtllm(r.State(), rank="", pid=2), "_total")


every_engine = pytest.mark.parametrize(
    "render", [*r.ENGINES, sglang_with_many_ranks, trtllm_with_a_stale_process], ids=lambda render: render.__name__
)


def spoilt(page, data):
    """With some series gone and some values that cannot be true."""
    lines = page.splitlines()
    changes = data.draw(st.dictionaries(st.integers(0, len(lines) - 1), st.none() | nonsense, max_size=4))
    for index, value in changes.items():
        lines[index] = "" if value is None else f"{lines[index].rpartition(' ')[0]} {value}"
    return "\n".join(lines)


def shuffled(page, random):
    def labels(match):
        pairs = match[1].split(",")
        return "{" + ",".join(random.sample(pairs, len(pairs))) + "}"

    lines = re.sub(r"\{(.*)\}", labels, page).splitlines()
    return "\n".join(random.sample(lines, len(lines)))


@every_engine
@settings(max_examples=25)
@given(state=states, data=st.data())
def test_values_are_in_range_or_absent_and_order_has_no_effect(render, state, data):
    pages = [spoilt(render(state.after(seconds)), data) for seconds in (0, 10)]
    page = export(*pages)

    series = [(sample.name, *sorted(sample.labels.items())) for sample in page.samples]
    assert len(set(series)) == len(series)
    for sample in page.samples:
        assert math.isfinite(sample.value), sample
        assert sample.value >= 0 or "growth" in sample.name, sample
        if sample.name.endswith("_ratio") and "saturation" not in sample.name:
            assert sample.value <= 1, sample

    random = data.draw(st.randoms(use_true_random=True))
    assert export(*(shuffled(one, random) for one in pages)).text == page.text


@settings(max_examples=25)
@given(state=states, copies=st.integers(2, 12))
def test_repeated_ranks_have_no_effect(state, copies):
    def values(copies):
        page = export(r.sglang(state, copies), r.sglang(state.after(10), copies))
        return [sample for sample in page.samples if sample.name != "kvgauge_quirk_active"]

    assert values(copies) == values(1)


@every_engine
def test_repeated_lines_have_no_effect(render):
    assert export(render(r.State()) * 2).text == export(render(r.State())).text
