"""One real process reads many engines. Each has a fault of its own, all at the same time, and one is healthy."""

import itertools
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from pytest import approx

from tests.engines import renderers as r
from tests.faults.engines import (
    LABELS,
    OK,
    PAGE,
    WHILE_DOWN,
    Watch,
    assert_well,
    bomb,
    endless,
    failures,
    hang,
    lines_about,
    raw,
    redirect,
    urls,
)
from tests.support.processes import StandIn, sidecar

ELSEWHERE = StandIn({"/metrics": PAGE})  # also the environment's proxy
CUT = PAGE.encode()[:-2]  # 0.85 has become 0.8
NUMBERS = itertools.count()

# The answer, and the cause that the log must name.
FAULTS = {
    "says nothing": (raw(b""), "connection broke"),
    "resets in the body": (raw(OK + b"Content-Length: 9999\r\n\r\n" + CUT, reset=True), "connection broke"),
    "closes in the body": (raw(OK + b"Content-Length: 9999\r\n\r\n" + CUT), "connection broke"),
    "closes in a chunk": (raw(OK + b"Transfer-Encoding: chunked\r\n\r\nfff\r\n" + CUT), "connection broke"),
    "closes in a body of no stated length": (raw(OK + b"\r\n" + CUT), "connection broke"),
    "is not HTTP": (raw(b"SSH-2.0-OpenSSH_9.2\r\n"), "does not speak HTTP"),
    "states a length that is no number": (raw(OK + b"Content-Length: many\r\n\r\n"), "does not speak HTTP"),
    "sends headers for ever": (endless(OK, b"X-More: " + b"x" * 4000 + b"\r\n"), "does not speak HTTP"),
    "401": ((401, ""), "401: set the token"),
    "404": ((404, ""), "404: there is no metrics page"),
    "500": ((500, PAGE), "HTTP status 500"),
    "HTML": ("<!doctype html><title>Sign in</title>", "this is HTML"),
    "JSON": ('{"status": "ok"}', "this is JSON"),
    "an empty page": ("", "the page is empty"),
    "binary": (bytes(range(256)) * 9, "not a Prometheus page"),
    "redirects to another host": (redirect(f"{ELSEWHERE.url}/metrics"), "redirects elsewhere"),
    "redirects to another path": (redirect("/reset_prefix_cache"), "redirects elsewhere"),
    "redirects to no URL": (redirect("http://[/%"), "redirects elsewhere"),
    "redirects in a loop": (redirect("/metrics"), "redirects in a loop"),
    "announces a gigabyte": (
        endless(OK + b"Content-Length: 1073741824\r\n\r\n", b"#" * 999, 0.1),
        "larger than 16 MiB",
    ),
    "a compression bomb": (bomb(), "compressed"),
    "a model with an endless name": (PAGE.replace("birch", "b" * 600), "more than 512 characters"),
    "a needed line malformed anew each time": (
        lambda _: f"{PAGE}vllm:num_requests_running{{{next(NUMBERS)}=}} 1\n",
        "malformed",
    ),
    # These last, since they take ten seconds to show.
    "hangs": (hang, "no page in time"),
    "drips its body": (endless(OK + b"\r\n", b"#", 0.1), "no page in time"),
    "drips its headers": (endless(OK + b"X-Slow: ", b"x", 0.1), "no page in time"),
}


@pytest.fixture(scope="module")
def pod():
    with ExitStack() as stack:
        stack.enter_context(ELSEWHERE)
        engines = {name: stack.enter_context(StandIn({"/metrics": PAGE})) for name in (*FAULTS, "healthy", "odd")}
        proxies = dict.fromkeys(("http_proxy", "HTTP_PROXY", "https_proxy", "ALL_PROXY"), ELSEWHERE.url)
        environment = proxies | {"no_proxy": "", "NO_PROXY": ""}
        running = stack.enter_context(sidecar(*urls(*engines.values()), "--poll-interval", 0.2, env=environment))
        running.when(lambda page: len(page.all("requests_running")) == len(engines))
        for name, (answer, _) in FAULTS.items():
            engines[name].routes["/metrics"] = answer
        yield SimpleNamespace(running=running, watch=lambda name: Watch(running, engines[name]))


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_down_is_named_once_and_heals(pod, name):
    watch, cause = pod.watch(name), FAULTS[name][1]
    page = watch.when(lambda page: page("engine_up") == 0)
    if "in time" not in cause:
        page = watch.when(lambda page: failures(page) > 5)
    assert {sample.name for sample in page.samples} == WHILE_DOWN
    assert_well(pod.running)

    watch.engine.routes["/metrics"] = PAGE
    if "in time" not in cause or name == "drips its headers":  # the three slow ones heal side by side
        assert watch.when(lambda page: page("engine_up"))("headroom_ratio") == approx(0.15)
    (down,) = [line for line in lines_about(pod.running, watch.engine) if "engine down" in line]
    assert cause in down
    assert "/reset_prefix_cache" not in watch.engine.paths


def test_all_have_healed_and_the_healthy_engine_never_noticed(pod):
    for name in FAULTS:
        pod.watch(name).engine.routes["/metrics"] = PAGE
    pod.running.when(lambda page: [sample.value for sample in page.all("requests_running")] == [40] * (len(FAULTS) + 2))
    watch = pod.watch("healthy")
    assert failures(watch.page()) == 0
    assert not any("down" in line for line in lines_about(pod.running, watch.engine))
    assert ELSEWHERE.requests == []


def shown(pod, answer):
    watch = pod.watch("odd")
    watch.engine.routes["/metrics"] = answer
    page = watch.after(2)
    assert_well(pod.running)
    return page


@pytest.mark.parametrize("value", ["NaN", "+Inf", "-Inf", "-0.39", "1e308", "high", ""])
def test_a_value_that_cannot_be_true_is_left_out_and_flagged(pod, value):
    page = shown(pod, PAGE.replace("0.85", value).replace(" 6\n", f" {value}\n"))
    assert (page("headroom_ratio"), page("requests_waiting"), page("requests_running")) == (None, None, 40)
    assert "value_out_of_range" in page.quirks


def test_a_duplicate_series_counts_once_and_a_contradiction_not_at_all(pod):
    assert shown(pod, PAGE + PAGE)("requests_running") == 40
    assert shown(pod, PAGE + PAGE.replace(" 40", " 41"))("requests_running") is None


@pytest.mark.parametrize("line", [b'other{a="never closed 1', b"}{ \x00", b'other{a="\xff\xfe"} 1', b"# \xc3"])
def test_a_bad_line_in_an_unrelated_family_does_not_cost_the_page(pod, line):
    page = shown(pod, line + b"\n" + PAGE.encode() + line + b"\n")
    assert (page("requests_running"), page("headroom_ratio"), page.quirks) == (40, approx(0.15), set())


def test_a_model_name_stays_text(pod):
    page = shown(pod, PAGE.encode().replace(b"birch-7b", b'\xff\\"} 1\\n<b>\x1b'))
    assert page("requests_running", model='\ufffd"} 1\n<b>\x1b') == 40
    assert "<b>\x1b" not in pod.running.get("/").text


def test_a_bad_line_that_only_the_repaired_page_needs_costs_only_that(pod):
    assert shown(pod, PAGE + "vllm:gpu_prefix_cache_hits_total{=} 1\nvllm:time_per_output_token_seconds_count{=} 1\n")
    answer = pod.running.get("/metrics/engine", params={"target": f"127.0.0.1:{pod.watch('odd').engine.port}"})
    assert (answer.status_code, "malformed" in answer.text) == (503, True)
    assert_well(pod.running)


def test_new_label_values_on_every_poll_leave_no_old_series(pod):
    shown(pod, lambda _: PAGE.replace("birch-7b", f"model-{next(NUMBERS)}"))
    assert len(pod.watch("odd").after(3).all("requests_running")) == 1


def test_counters_that_run_backwards_make_no_ratio(pod):
    seconds = itertools.count(10_000, -1)
    shown(pod, lambda _: r.vllm(r.State().after(next(seconds))))
    page = pod.watch("odd").after(3)
    assert (page("requests_running"), page("headroom_exhaustion_seconds")) == (12, None)
    assert page("prompt_tokens_total") < r.State().after(10_000).prompts


def test_a_slow_engine_stays_up(pod):
    before = failures(shown(pod, PAGE))
    pod.watch("odd").engine.routes["/metrics"] = lambda _: time.sleep(1.5) or PAGE.replace(" 40", " 41")
    assert failures(pod.watch("odd").when(lambda page: page("requests_running") == 41)) == before


def test_it_turns_into_another_engine(pod):
    assert shown(pod, r.vllm(r.State()))("engine_info", engine="vllm") == 1
    page = shown(pod, r.sglang(r.State(running=3)))
    assert ([sample.labels["engine"] for sample in page.all("engine_info")], page("requests_running")) == (
        ["sglang"],
        3,
    )


def test_a_restart_between_two_polls_is_seen_although_the_counters_rose(pod):
    engine = pod.watch("odd").engine
    for start, version in (1000, "0.1"), (2000, "0.2"):
        engine.routes["/version"] = f'{{"version": "{version}"}}'
        shown(pod, f"{PAGE}vllm:prompt_tokens_total{{{LABELS}}} {start}\nprocess_start_time_seconds {start}\n")
        assert pod.watch("odd").after(1)("engine_info", version=version) == 1


@pytest.mark.parametrize("moment", ["after its answer", "as the next request comes"])
def test_a_kept_connection_that_the_engine_closes_is_no_failure(pod, moment):
    def answer(request):
        request.protocol_version = "HTTP/1.1"
        request.answer(200, PAGE)
        if moment == "as the next request comes":
            request.rfile.readline()

    before = failures(shown(pod, PAGE))
    shown(pod, answer)
    assert failures(pod.watch("odd").after(3)) == before
