"""Times each rule group and each panel of the fleet dashboard on a real Prometheus that scrapes a large fleet.

The pods play the recordings in a loop, so far more of them are in trouble than in any real fleet. Prometheus scrapes
them until the short windows are full; what it stored is repeated into the past, as far back as any rule or panel
reads; then it scrapes on while the times are taken.
"""

import argparse
import asyncio
import json
import re
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from datetime import timedelta
from statistics import median

import promql_parser
from aiohttp import web

from tests.rules.replayed import replay
from tests.support.pages import recordings
from tests.support.places import ROOT, free_port
from tests.support.prometheus import RULE_FILES, STEP, backfill, rules, running, series

DASHBOARD = ROOT / "grafana" / "dashboards" / "fleet.json"
TARGET_SECONDS = 1
SCRAPE_SECONDS = 5
WARM_UP_SECONDS = 135
BLOCK_SECONDS = 2 * 3600


def serve_pods(models):
    """Serves pod N's page at /N, and returns the port."""

    def render(samples):
        return re.sub(r'\bmodel="[^"]*"', 'model="MODEL"', "".join(f"{name} {value}\n" for name, value in samples))

    runs = [replay(recording, slo_ttft=2.5, slo_itl=0.5) for recording in recordings()]
    loops = [[render(samples).encode() for samples in pages.values()] for pages in runs]

    async def page(request):
        number = int(request.match_info["number"])
        pages = loops[number % len(loops)]
        now = pages[(int(time.time()) // STEP + number) % len(pages)]
        body = now.replace(b"MODEL", b"model-%d" % (number % models))
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4"})

    app, port = web.Application(), free_port()
    app.router.add_get("/{number}", page)
    options = {"host": "127.0.0.1", "port": port, "print": None, "handle_signals": False}
    threading.Thread(
        target=web.run_app, args=[app], kwargs=options | {"loop": asyncio.new_event_loop()}, daemon=True
    ).start()
    return port


def configuration(port, pods):
    targets = [
        {
            "targets": [f"127.0.0.1:{port}"],
            "labels": {"__metrics_path__": f"/{n}", "namespace": "llm", "pod": f"pod-{n}", "instance": f"pod-{n}:9488"},
        }
        for n in range(pods)
    ]
    return {
        "rule_files": list(map(str, RULE_FILES)),
        "scrape_configs": [{"job_name": "kvgauge", "scrape_interval": f"{SCRAPE_SECONDS}s", "static_configs": targets}],
    }


def read_dashboard():
    """The dashboard's default time span, and each panel's (query, is instant) with every variable set to All."""
    dashboard = json.loads(DASHBOARD.read_text())
    span = dashboard["time"]["from"].removeprefix("now-")
    values = {"__range": span, "__interval": "15s", "__rate_interval": "1m"}

    def fill(expr):
        return re.sub(r"\$\{?(\w+)(?::\w+)?\}?", lambda m: m[0] if m[1].isdigit() else values.get(m[1], ".*"), expr)

    panels = {
        panel["title"]: [(fill(target["expr"]), target.get("instant", False)) for target in panel["targets"]]
        for row in dashboard["panels"]
        for panel in [row, *row.get("panels", [])]
        if panel.get("targets")
    }
    return promql_parser.parse_duration(span).total_seconds(), panels


def reach(expr):
    """How many seconds into the past an expression reads each metric."""
    seconds = Counter()

    def note(name, *spans):
        seconds[name] = max(seconds[name], sum(filter(None, spans), timedelta()).total_seconds())

    def visit(node):
        if isinstance(node, promql_parser.VectorSelector):
            note(node.name, node.offset)
        elif isinstance(node, promql_parser.MatrixSelector):
            note(node.vector_selector.name, node.range, node.vector_selector.offset)
        elif isinstance(node, promql_parser.SubqueryExpr):
            for name in reach(str(node.expr)):
                note(name, node.range, node.offset)

    promql_parser.walk(promql_parser.parse(expr), visit)
    return seconds


def history_needed(span, panels):
    needed = Counter()
    for rule in rules(*RULE_FILES):
        needed |= reach(rule["expr"])
    for expr, is_instant in (query for queries in panels.values() for query in queries):
        needed |= {name: seconds + (0 if is_instant else span) for name, seconds in reach(expr).items()}
    return {name: seconds for name, seconds in needed.items() if seconds > WARM_UP_SECONDS}


def repeat_into_the_past(data, stored, needed, until):
    """One block at a time, because promtool reads its whole input again for each."""

    def samples(start, end):
        for name, results in stored.items():
            step = 15 if ":" in name or name == "ALERTS" else SCRAPE_SECONDS
            loops = [(series(name, each["metric"] | {"__name__": ""}), each["values"]) for each in results]
            for at in range(max(start, until - int(needed[name])), end, step):
                yield from ((text, values[at // step % len(values)][1], at) for text, values in loops)

    first = (until - int(max(needed.values()))) // BLOCK_SECONDS * BLOCK_SECONDS
    for start in range(first, until, BLOCK_SECONDS):
        backfill(data, samples(start, min(start + BLOCK_SECONDS, until)))


def time_groups(prometheus, seconds):
    """Prometheus's own figure for each evaluation, which includes storing results and filling in alert texts."""
    times, deadline = defaultdict(dict), time.time() + seconds
    query = "prometheus_rule_group_last_duration_seconds"
    while time.time() < deadline:
        time.sleep(SCRAPE_SECONDS)
        page = prometheus.client.get("/metrics").text
        for group, value in re.findall(rf'^{query}{{rule_group=".*;(.*)"}} (\S+)$', page, re.M):
            if float(value):
                times[group][value] = float(value)
    groups = prometheus.api("rules")["groups"]
    assert not (errors := [rule["lastError"] for group in groups for rule in group["rules"] if "lastError" in rule]), (
        errors
    )
    return {group: list(values.values()) for group, values in times.items()}


def time_panel(prometheus, queries, span):
    start, now = time.perf_counter(), time.time()
    for expr, is_instant in queries:
        if is_instant:
            prometheus.query(expr)
        else:
            prometheus.query_range(expr, now - span, now, step=15)
    return time.perf_counter() - start


def report(title, times):
    print(f"\n| {title} | median s | slowest s |\n|---|---:|---:|")
    for name, seconds in times.items():
        print(f"| {name} | {median(seconds):.3f} | {max(seconds):.3f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=1000)
    parser.add_argument("--models", type=int, default=20)
    parser.add_argument("--prometheus", type=int, choices=[2, 3], default=3, help="major version")
    options = parser.parse_args()

    span, panels = read_dashboard()
    needed = history_needed(span, panels)
    config = configuration(serve_pods(options.models), options.pods)
    with tempfile.TemporaryDirectory() as data:
        began = int(time.time())
        with running(config, data, major=options.prometheus) as prometheus:
            time.sleep(WARM_UP_SECONDS)
            stored = {name: prometheus.query(f"{name}[1m]") for name in needed}
        repeat_into_the_past(data, stored, needed, began)
        with running(config, data, major=options.prometheus) as prometheus:
            time.sleep(WARM_UP_SECONDS)
            groups = time_groups(prometheus, 90)
            queries = {title: [time_panel(prometheus, each, span) for _ in range(5)] for title, each in panels.items()}
            for label, expr in {
                "pods up": "sum(up)",
                "series scraped": "sum(scrape_samples_scraped)",
                "alerts pending or firing": "count(ALERTS)",
            }.items():
                print(f"{label}: {prometheus.query(expr)[0]['value'][1]}")
    report("rule group", groups)
    report(f"panel, over {span / 60:.0f} minutes", queries)
    if slow := [name for name, seconds in (groups | queries).items() if median(seconds) >= TARGET_SECONDS]:
        sys.exit(f"Over the target of {TARGET_SECONDS} s: {', '.join(slow)}")


if __name__ == "__main__":
    main()
