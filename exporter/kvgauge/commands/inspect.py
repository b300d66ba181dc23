import argparse
import json
import sys
from collections.abc import Callable
from contextlib import aclosing
from pathlib import Path

from kvgauge import settings
from kvgauge.assessment import Assessment
from kvgauge.commands.sources import is_url
from kvgauge.diagnosis.engine import diagnose
from kvgauge.diagnosis.findings import Diagnosis
from kvgauge.diagnosis.glance import USUAL_SECONDS, Glance
from kvgauge.errors import UsageError, UserError
from kvgauge.pipeline import Monitor
from kvgauge.settings import Settings
from kvgauge.sources.pages import read_pages

_FILE_INTERVAL = 10.0


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="a URL, saved pages in order, or - for stdin")
    parser.add_argument("--format", choices=("table", "json", "prometheus"), default="table", type=str.lower)
    parser.add_argument("--explain", action="store_true", help="show each number's source, formula and repairs")
    parser.add_argument("--watch", action="store_true", help="follow a URL until Ctrl-C")
    parser.add_argument(
        "--interval",
        type=settings.seconds,
        metavar="SECONDS",
        help=f"time between saved pages (default: {_FILE_INTERVAL:g}), or between polls of a URL",
    )
    parser.add_argument(
        "--duration",
        type=settings.seconds,
        metavar="SECONDS",
        help=f"how long to watch a URL (default: {USUAL_SECONDS:g}, or longer if the engine may be stalled)",
    )
    settings.add_flags(
        parser, (*settings.CONNECTION_FLAGS, "max_concurrency", "kv_capacity_tokens", "slo_ttft", "slo_itl")
    )


def run(options: argparse.Namespace) -> None:
    if options.watch and options.format == "prometheus":
        raise UsageError("--watch gives a table or JSON; for a live Prometheus page, run `kvgauge serve`")
    if any(map(is_url, options.sources)):
        if len(options.sources) > 1:
            raise UsageError("give one URL, or saved pages, but not several URLs or both")
        options.poll_interval = options.interval
        diagnosis = diagnose(_from_url(options, settings.load(options)))
        advice = diagnosis.headline.next_step
    else:
        if options.watch or options.duration:
            raise UsageError("--watch and --duration need a URL")
        diagnosis = diagnose(_from_pages(options, settings.load(options)))
        advice = "A recording goes to `kvgauge replay`." if options.sources[-1].endswith((".jsonl", ".gz")) else None

    assessment = diagnosis.assessment
    if not options.watch and (assessment.up or options.format != "table"):
        _print(diagnosis, options)
    if not assessment.up:
        from kvgauge.outputs.terminal.text import printable

        raise UserError(printable(f"{assessment.target}: {assessment.problem}. {advice or ''}".rstrip()))


def _from_pages(options: argparse.Namespace, chosen: Settings) -> Assessment:
    last = options.sources[-1]
    monitor = Monitor("stdin" if last == "-" else Path(last).name, chosen)
    scrapes = read_pages(options.sources, options.interval or _FILE_INTERVAL)
    for number, (name, scrape) in enumerate(zip(options.sources, scrapes, strict=True), 1):
        if not monitor.observe(scrape).up and number < len(options.sources):
            print(f"kvgauge: {name!r} was no engine's page, and counts as a failed scrape", file=sys.stderr)
    return monitor.assessment


def _from_url(options: argparse.Namespace, chosen: Settings) -> Assessment:
    from rich.console import Console

    from kvgauge.outputs.terminal.live import following
    from kvgauge.sidecar import run_until_signal
    from kvgauge.sources.live import LiveEngine
    from kvgauge.sources.polling import poll

    engine = LiveEngine(settings.normal_url(options.sources[0]), chosen)
    monitor = Monitor(engine.target, chosen)
    glance = Glance()

    async def follow(show: Callable[[Diagnosis], None] | None = None) -> None:
        async with aclosing(poll(engine, monitor)) as polls:
            async for _, assessment in polls:
                if show:
                    show(diagnose(assessment))
                if options.duration:
                    if assessment.t >= options.duration - 0.05 or not (assessment.up or show):
                        return
                elif not show and glance.is_enough(assessment):
                    return

    if not options.watch:
        with Console(stderr=True).status("Watching the engine for a few seconds"):
            run_until_signal(follow())
    elif options.format == "json":
        run_until_signal(follow(lambda diagnosis: _print(diagnosis, options)))
    else:
        with following(explain=options.explain) as redraw:
            run_until_signal(follow(redraw))
    return monitor.assessment


def _print(diagnosis: Diagnosis, options: argparse.Namespace) -> None:
    if options.format == "prometheus":
        from kvgauge.outputs.exposition import Exposition

        sys.stdout.buffer.write(Exposition().page([diagnosis.assessment]).encode(errors="replace"))
    elif options.format == "json":
        from kvgauge.outputs.document import document

        print(json.dumps(document(diagnosis, explain=options.explain), indent=None if options.watch else 2), flush=True)
    else:
        from kvgauge.outputs.terminal.report import report
        from kvgauge.outputs.terminal.text import show

        show(report(diagnosis, explain=options.explain))
