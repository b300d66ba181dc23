"""What SGLang counts once for the whole server, where its own figure would mislead."""

import pytest

from tests.engines.renderers import MODEL, State, lines, sglang
from tests.support.pages import assess, export

PAGE = sglang(State())


def first_tokens(streaming, count):
    labels = f'{MODEL},is_streaming="{streaming}"'
    return lines("sglang:time_to_first_token_seconds_", labels, ("bucket", 'le="+Inf"', count), sum=count, count=count)


def test_requests_that_do_not_stream_are_left_out_of_ttft():
    page = export(PAGE + first_tokens("true", 3) + first_tokens("false", 40))
    assert (page("time_to_first_token_seconds_count"), "sglang_unstreamed_ttft" in page.quirks) == (3, True)


@pytest.mark.parametrize(("window_tokens", "evicted"), [(0, 800), (500, None)])
def test_old_releases_evictions_are_not_used_where_two_pools_are_added_up(window_tokens, evicted):
    extra = lines("sglang:", f'{MODEL},tp_rank="0"', swa_used_tokens=window_tokens)
    extra += lines("sglang:", 'cache_type="RadixCache"', evicted_tokens_total=1600)  # of two tensor ranks
    assert assess(PAGE + extra).ranks[0].reading.totals.evicted_tokens == evicted
