"""A real Prometheus on loopback: empty, scraping, or holding replayed recordings and what the rules make of them.

with replayed([pod("vllm-0.36.0-stall", model="llama")]) as prometheus:
    prometheus.query_range("model:kvgauge_saturation:ratio", START, prometheus.end)
"""

import json
import re
import subprocess
import tempfile
from bisect import bisect_right
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import httpx
import promql_parser
import yaml

from tests.support.pages import RECORDINGS, recordings
from tests.support.places import KVGAUGE, ROOT, free_port, program
from tests.support.processes import eventually

RULES = ROOT / "config" / "prometheus"
RULE_FILES = (RULES / "recording-rules.yaml", RULES / "alerts.yaml")
START = 1_767_225_600  # Every replay begins here, at the start of 2026.
STEP = 5


@dataclass
class Prometheus:
    url: str
    client: httpx.Client
    process: subprocess.Popen | None = None
    end: int | None = None  # Of the longest replayed recording.

    def query(self, expr, at=None):
        """The API's result: [{"metric": {...}, "value": [time, "text"]}]."""
        return self.api("query", query=expr, **({} if at is None else {"time": at}))["result"]

    def query_range(self, expr, start, end, step=STEP):
        """The API's result: [{"metric": {...}, "values": [[time, "text"], ...]}]."""
        return self.api("query_range", query=expr, start=start, end=end, step=step)["result"]

    def api(self, path, **params):
        answer = self.client.get(f"/api/v1/{path}", params=params).json()
        assert answer["status"] == "success", f"{answer['error']}: {params}"
        return answer["data"]


@contextmanager
def serving(command, scratch):
    """Runs Prometheus or Alertmanager on a free loopback port, and yields a client once it is ready."""
    with started(command, scratch) as server:
        yield server.client


@contextmanager
def started(command, scratch, listen="--web.listen-address", ready=lambda client: client.get("/-/ready").is_success):
    address, log = f"127.0.0.1:{free_port()}", Path(scratch, "log")
    with (
        log.open("w") as output,
        subprocess.Popen([*command, f"{listen}={address}"], stderr=output) as process,
        httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=120) as client,
    ):
        try:
            eventually(lambda: process.poll() is not None or ready(client), 120)
            assert process.poll() is None, log.read_text()
            yield Prometheus(str(client.base_url), client, process)
        finally:
            process.terminate()


@contextmanager
def victoria_metrics(samples):
    """VictoriaMetrics holding these (series, value, time) samples."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [program("victoria-metrics"), f"-storageDataPath={scratch}/data", "-retentionPeriod=100y"]
        with started(command, scratch, "-httpListenAddr", lambda client: client.get("/health").is_success) as server:
            lines = "".join(f"{series} {value} {round(at * 1000)}\n" for series, value, at in samples)
            server.client.post("/api/v1/import/prometheus", content=lines).raise_for_status()
            server.client.get("/internal/force_flush").raise_for_status()
            yield server


@contextmanager
def running(config=None, data=None, *, major=2, flags=()):
    """Prometheus 2 or 3 with this configuration (a dict) and data directory; both are empty by default."""
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "prometheus.yaml")
        file.write_text(yaml.safe_dump(config or {}))
        command = [
            program({2: "prometheus", 3: "prometheus3"}[major]),
            f"--config.file={file}",
            f"--storage.tsdb.path={data or Path(scratch, 'data')}",
            *flags,
        ]
        with started(command, scratch) as server:
            yield server


def backfill(data, samples):
    """Writes (series, value, time) samples into a data directory, for a Prometheus that is started afterwards."""
    with tempfile.NamedTemporaryFile("w") as file:
        file.writelines(f"{series} {value} {at}\n" for series, value, at in samples)
        file.write("# EOF\n")
        file.flush()
        command = [program("promtool"), "tsdb", "create-blocks-from", "openmetrics", "--quiet", file.name, data]
        subprocess.run(command, check=True)


def series(name, labels):
    return f"{name}{{{_pairs(labels)}}}"


def _pairs(labels):
    return ",".join(f"{label}={json.dumps(value, ensure_ascii=False)}" for label, value in labels.items() if value)


def pod(recording, **labels):
    """A recording with the labels of a Kubernetes pod. `model` renames its model; an empty value drops a label."""
    name = labels.get("pod") or recording
    return recording, {"job": "kvgauge", "namespace": "llm", "pod": name, "instance": f"{name}:9488"} | labels


@cache
def replay(recording):
    """What the sidecar would have served during a recording, as {time: [(series, value)]}."""
    file = RECORDINGS / recording / "scrapes.jsonl.gz"
    command = [KVGAUGE, "replay", file, "--format", "openmetrics", "--start", str(START)]
    pages = defaultdict(list)
    for name, value, at in re.findall(r"^(\w.*) (\S+) (\S+)$", subprocess.check_output(command, text=True), re.M):
        pages[float(at)].append((name, value))
    return dict(sorted(pages.items()))


def labelled(text, labels):
    """A series as Prometheus stores it after scraping a target with these labels."""
    name, _, own = text.removesuffix("}").partition("{")
    if "model" in labels:
        own = re.sub(r'\bmodel="(?:\\.|[^"\\])*"', lambda _: f"model={json.dumps(labels['model'])}", own)
    return f"{name}{{{','.join(filter(None, [own, _pairs(labels | {'model': ''})]))}}}"


def scrape(recording, labels, interval=STEP):
    """The samples that scraping a replayed pod would store."""
    pages = replay(recording)
    times = list(pages)
    for at in range(START + interval, int(times[-1]) + 1, interval):
        for text, value in [("up", 1), *pages[times[bisect_right(times, at) - 1]]]:
            yield labelled(text, labels), value, at


@contextmanager
def replayed(pods=None, *, interval=STEP, rule_files=RULE_FILES, major=2):
    """Prometheus holding these pods (every recording by default), their recorded series and ALERTS."""
    samples = [sample for each in pods or map(pod, recordings()) for sample in scrape(*each, interval)]
    end = max(at for _, _, at in samples)
    # Backfilled data has no staleness markers. A lookback of one scrape makes a series vanish as it does live.
    flags = [f"--query.lookback-delta={interval * 1000 - 1}ms"]
    with tempfile.TemporaryDirectory() as data:
        backfill(data, samples)
        for layer in _layers(rules(*rule_files)):
            with running(data=data, major=major, flags=flags) as prometheus:
                samples = [sample for rule in layer for sample in _evaluate(prometheus, rule, end)]
            # A recorded series comes in pieces where the branches of an "or", with different names, take turns.
            backfill(data, sorted(samples, key=lambda sample: sample[2]))
        with running(data=data, major=major, flags=flags) as prometheus:
            prometheus.end = end
            yield prometheus


def rules(*files):
    return [rule for file in files for group in yaml.safe_load(file.read_text())["groups"] for rule in group["rules"]]


def _layers(rules):
    """Prometheus does not evaluate rules over the past, so each layer is stored before the next one reads it."""
    depths, layers = {}, defaultdict(list)
    for rule in rules:
        depth = max((depths[name] + 1 for name in re.findall(r"[\w:]+", rule["expr"]) if name in depths), default=0)
        depths[rule.get("record")] = depth
        layers[depth].append(rule)
    return layers.values()


def _evaluate(prometheus, rule, end):
    for result in prometheus.query_range(rule["expr"], START, end):
        labels = result["metric"] | rule.get("labels", {}) | {"__name__": ""}
        if "record" in rule:
            yield from ((series(rule["record"], labels), value, at) for at, value in result["values"])
        else:
            name = series("ALERTS", labels | {"alertname": rule["alert"], "alertstate": "firing"})
            yield from ((name, 1, at) for at in firing_times(rule, {at for at, _ in result["values"]}, end))


def firing_times(rule, matches, end):
    """The times at which an alert fires, given those at which its expression matches."""
    wait, keep = (
        promql_parser.parse_duration(rule[key]).total_seconds() if key in rule else 0
        for key in ("for", "keep_firing_for")
    )
    since, missing_since, firing = None, None, False
    for at in range(START, end + 1, STEP):
        if at in matches:
            since, missing_since = since or at, None
            firing = at - since >= wait
        else:
            missing_since = missing_since or at
            firing = firing and at - missing_since < keep
            since = since if firing else None
        if firing:
            yield at
