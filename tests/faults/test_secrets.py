"""Tokens, passwords and queries reach the engine, and nothing else."""

import base64
import itertools

import pytest

from tests.faults.engines import PAGE, Watch, raw, redirect
from tests.support.processes import StandIn, kvgauge, sidecar

SECRET = "s3cret"
BASIC = base64.b64encode(f"user:{SECRET}".encode()).decode()
PATH = f"/metrics?key={SECRET}"


def quoting(form):
    """Answers that repeat the request, as error pages and debugging proxies do."""
    return lambda request: form(f"{request.path} {request.headers['Authorization']}")(request)


ANSWERS = [
    lambda _: PAGE,
    quoting(lambda words: lambda _: f"<html>{words}</html>"),
    quoting(lambda words: lambda _: (500, words)),
    quoting(lambda words: lambda _: (401, words)),
    quoting(lambda words: lambda _: redirect(f"/login?from={words}")),
    quoting(lambda words: raw(f"{words}\r\n\r\n".encode())),
]


def assert_clean(text):
    assert SECRET not in text
    assert BASIC not in text


@pytest.mark.parametrize(("login", "token"), [(f"user:{SECRET}@", ""), ("", SECRET)], ids=["password", "token"])
def test_no_log_page_or_recording_has_them(tmp_path, login, token):
    with StandIn() as engine:
        url, environment = f"http://{login}127.0.0.1:{engine.port}{PATH}", {"KVGAUGE_TOKEN": token}
        with sidecar("--engine-url", url, "--poll-interval", 0.05, env=environment) as running:
            for answer in ANSWERS:
                engine.routes[PATH] = answer
                assert Watch(running, engine).after(5)("engine_up") == (answer is ANSWERS[0])
                for path in "/", "/metrics", "/metrics/engine", "/metrics/pod":
                    assert_clean(running.get(path).text)
            assert_clean(running.log)
        assert {headers["Authorization"] for _, headers in engine.requests} == {
            f"Bearer {token}" if token else f"Basic {BASIC}"
        }

        answers = itertools.cycle(ANSWERS)
        engine.routes[PATH] = lambda request: next(answers)(request)
        flags = ["--output", tmp_path / "run", "--duration", 1, "--poll-interval", 0.05]
        result = kvgauge("record", url, *flags, env=environment)
        assert "this is HTML" in result.stderr
        assert_clean(result.stderr + (tmp_path / "run").read_text())


def test_a_redirect_that_adds_a_slash_keeps_the_path_and_query_as_given():
    routes = {f"/a%3Fb{PATH}": redirect("/a%3Fb/metrics/?key=other"), f"/a%3Fb/metrics/?key={SECRET}": PAGE}
    with StandIn(routes) as engine, sidecar("--engine-url", f"{engine.url}/a%3Fb{PATH}") as running:
        assert Watch(running, engine).when(lambda page: page("engine_up"))("requests_running") == 40


@pytest.mark.parametrize(
    "arguments",
    [
        f"serve http://user:{SECRET}@127.0.0.1:1",
        f"http://user:{SECRET}@127.0.0.1:1",
        f"serve --api-key {SECRET}",
        f"serve --token {SECRET} --engine-url 127.0.0.1:1",
        f"serve --listen http://127.0.0.1:1/?key={SECRET}",
        f"serve --engine-url http://127.0.0.1:1/{SECRET}@127.0.0.1:2",
        f"inspect user:{SECRET}@127.0.0.1:1",
        f"inspect http://user:{SECRET}@127.0.0.1:1/metrics?key={SECRET}",
        f"replay http://{SECRET}@127.0.0.1:1/metrics?key={SECRET}",
    ],
)
def test_a_secret_in_the_wrong_place_is_not_repeated(arguments):
    result = kvgauge(*arguments.split())
    assert result.returncode in (1, 2)
    assert "kvgauge" in result.stderr
    assert "Traceback" not in result.stderr
    assert_clean(result.stdout + result.stderr)
