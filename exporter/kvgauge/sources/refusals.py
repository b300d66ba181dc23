"""What to do when an engine gives no page."""

from kvgauge.engines.unknown import TRTLLM_OPTIONS
from kvgauge.sources.client import Answer, FetchError

_DEFAULT_PORTS = {
    "vLLM": 8000,
    "SGLang": 30000,
    "LMDeploy": 23333,
    "llama.cpp": 8080,
    "TGI": 3000,
    "Triton": 8002,
}
# By the owner that /v1/models names.
_SWITCHES = {
    "sglang": "SGLang needs --enable-metrics",
    "lmdeploy": "LMDeploy needs --enable-metrics before 0.11, and no --disable-metrics after",
    "tensorrt_llm": f"trtllm-serve needs {TRTLLM_OPTIONS} in its options, to serve /prometheus/metrics",
}


def with_port_hint(error: FetchError, port: int) -> FetchError:
    others = [(engine, usual) for engine, usual in _DEFAULT_PORTS.items() if usual != port]
    hints = [f"{others[0][0]}'s default is {others[0][1]}", *(f"{engine}'s {usual}" for engine, usual in others[1:])]
    return FetchError(error.outcome, f"{error}; {', '.join(hints)}", refused=True)


def no_page(owner: str | None) -> FetchError:
    switch = _SWITCHES.get(owner or "") or f"is this the engine's URL? {'; '.join(_SWITCHES.values())}"
    return FetchError("http_error", f"404: there is no metrics page; {switch}", 404)


def refusal(answer: Answer, *, has_credentials: bool) -> FetchError:
    status, text = answer.status, answer.text[:1000].lower()
    if status == 404:
        return no_page(None)
    if status in (401, 403):
        fault = "the engine refused the credentials; check the token" if has_credentials else "set the token"
        problem = f"{status}: {fault} in KVGAUGE_TOKEN or token_file"
    elif status == 501:
        problem = "501: metrics are off; llama.cpp needs --metrics"
    elif status == 503 and "loading model" in text:
        problem = "503: llama.cpp is still loading its model"
    elif status == 400 and "model" in answer.url.params:
        problem = "400: the router has no such model loaded, and kvgauge never loads one"
    else:
        problem = f"the engine answered with HTTP status {status}"
    return FetchError("http_error", problem, status)
