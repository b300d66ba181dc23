import pytest

from kvgauge.assessment import Assessment
from kvgauge.errors import UserError
from kvgauge.planning.growth import grow
from kvgauge.planning.growth_report import describe_growth
from kvgauge.rank import Rank, Saturation, Workload
from kvgauge.reading import Reading
from kvgauge.sources.recording import read_recording
from tests.support.pages import RECORDINGS, about
from tests.support.places import DATA, free_port
from tests.support.processes import StandIn

LLAMA = DATA / "pools" / "llama-3.1-8b.json"


def recording(name):
    return RECORDINGS / name / "scrapes.jsonl.gz"


def rank(arrivals, stalled=False, **reading):
    workload = Workload(arrivals_per_second=arrivals, capacity_per_second=10, limit="kv")
    return Rank(reading=Reading(**reading), workload=workload, saturation=Saturation(stalled=stalled))


def history(*ranks_by_second):
    return [Assessment(target="", t=t, engine="vllm", ranks=ranks) for t, ranks in enumerate(ranks_by_second)]


def test_replicas_come_from_the_busiest_sustained_load_and_not_from_a_spike():
    rates = [1] * 40 + [50] * 5 + [1] * 40 + [7] * 40 + [0] * 40
    (growth,) = grow(history(*([rank(rate)] for rate in rates)), traffic=2, replicas=3, headroom=1.2)
    assert (growth.load, growth.replicas_to_keep_up, growth.replicas) == (1.4, 5, 6)


def test_ranks_add_up_and_roles_do_not():
    ranks = [rank(2, rank="0"), rank(6, rank="1"), rank(9, role="prefill")]
    growths = grow(history(ranks, ranks), 1, 1, 1)
    assert {growth.role: growth.load for growth in growths} == {"unified": 0.4, "prefill": 0.9}


@pytest.mark.parametrize("ranks", [[rank(0)], [rank(None)], [rank(5, stalled=True)], []])
def test_no_traffic_gives_no_plan(ranks):
    with pytest.raises(UserError, match="too little traffic"):
        grow(history(*[ranks] * 60), 2, 1, 1.2)


def test_a_models_name_cannot_steer_the_terminal():
    (growth,) = grow(history([rank(5, model="a\x1b[2Jb")]), 2, 1, 1.2)
    _, facts, *_ = describe_growth(growth)
    assert next(facts.columns[1].cells) == r"a\x1b[2Jb"


@pytest.mark.parametrize("limit", ["kv", "prefill", "slots"])
def test_an_overload_of_one_and_a_half_needs_three_replicas_or_four_when_doubled(answer, limit):
    name = f"vllm-0.36.0-overload-{limit}"
    (growth,) = answer("--from", recording(name))["growth"]
    assert growth["observed"]["limit"] == limit
    assert growth["observed"]["capacity_per_second"] == pytest.approx(about(name)["capacity_rps"], rel=0.25)
    assert growth["observed"]["capacity_learned"]
    assert growth["replicas_to_keep_up"] in (3, 4)


def test_the_backlog_of_a_stall_is_not_traffic(answer):
    (growth,) = answer("--from", recording("vllm-0.36.0-stall"), "--traffic", "1x")["growth"]
    assert growth["replicas_to_keep_up"] == 1


def test_a_model_is_sized_for_the_measured_requests(answer):
    result = answer("--from", recording("vllm-0.36.0-healthy-shared-prefix"), "--model", LLAMA, "--replicas", 10)
    observed = result["growth"][0]["observed"]
    assert result["context_tokens"] == pytest.approx(512 + 32, rel=0.05)
    assert observed["hit_ratio"] == pytest.approx(0.75, abs=0.03)
    assert result["concurrency"] == pytest.approx(observed["running"] * 20, abs=1)
    assert 0.6 < result["factors"]["sharing"] < 1


def test_an_estimate_is_called_one(plan):
    _, output, _ = plan("--from", recording("vllm-0.36.0-healthy-unique"), "--traffic", 3)
    assert output.startswith("At 3x the traffic, run 2 replicas")
    assert "estimated from timings" in output


@pytest.fixture
def overloaded_engine():
    pages = (scrape.body for scrape in read_recording(recording("vllm-0.36.0-overload-slots")) if scrape.t > 50)

    with StandIn({"/metrics": lambda _: next(pages)}) as engine:
        yield f"127.0.0.1:{engine.port}"


def test_a_live_engine(answer, overloaded_engine):
    (growth,) = answer("--from", overloaded_engine, "--duration", "5s")["growth"]
    assert growth["observed"]["output_tokens"] == pytest.approx(96, rel=0.2)
    assert growth["replicas"] > 1


def test_an_engine_that_is_down(plan):
    status, _, errors = plan("--from", f"http://127.0.0.1:{free_port()}")
    assert status == 1
    assert "nothing listens" in errors


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (("--model", LLAMA, "--traffic", 3), "--traffic needs --from"),
        (("--model", LLAMA, "--traffic", "2x"), "--traffic needs --from"),  # its default
        (("--from", "a.jsonl", "--context", "8k"), "does not go with --context"),
        (("--from", "a.jsonl", "--kv-dtype", "fp8"), "--model"),
    ],
)
def test_flags_that_would_be_ignored_are_refused(plan, arguments, reason):
    status, _, errors = plan(*arguments)
    assert status == 2
    assert reason in errors
