import argparse
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import msgspec

from kvgauge import settings
from kvgauge.assessment import Assessment
from kvgauge.diagnosis.incidents import Chronicle
from kvgauge.errors import UsageError, UserError
from kvgauge.outputs.backfill import write_openmetrics
from kvgauge.pipeline import Monitor
from kvgauge.sources.recording import read_recording

_LATEST_START = 1e11  # the year 5000; more is a time in milliseconds


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a recording, as `kvgauge record` makes")
    parser.add_argument(
        "--format",
        choices=("table", "json", "openmetrics"),
        default="table",
        type=str.lower,
        help="the incidents as a table or as JSON, or every sample as OpenMetrics",
    )
    parser.add_argument(
        "--start", type=float, metavar="UNIX_TIME", help="when the recording began (default: as recorded, or 0)"
    )
    settings.add_flags(parser, ("window", "tolerated_delay", "max_concurrency", "slo_ttft", "slo_itl"))


def run(options: argparse.Namespace) -> None:
    if not 0 <= (options.start or 0) < _LATEST_START:
        raise UsageError("--start is a Unix time in seconds, such as 1767225600")
    monitor = Monitor(options.file.name, settings.load(options))
    if options.format == "openmetrics":
        write_openmetrics(_assessments(options, monitor), sys.stdout.buffer)
        return

    from kvgauge.outputs.terminal.incidents import incident_report
    from kvgauge.outputs.terminal.text import printable, show

    chronicle = Chronicle()
    for _, assessment in _assessments(options, monitor):
        chronicle.add(assessment)
    if not monitor.assessment.polls["ok"]:
        raise UserError(printable(f"{options.file}: no scrape is an engine's page: {monitor.assessment.problem}"))
    if options.format == "json":
        print(json.dumps(asdict(chronicle.story()), indent=2))
    else:
        show(incident_report(chronicle.story()))


def _assessments(options: argparse.Namespace, monitor: Monitor) -> Iterator[tuple[float, Assessment]]:
    start = options.start
    with _progress(options.file) as advance:
        for scrape in read_recording(options.file, advance):
            if start is None:
                start = 0 if scrape.time is None else scrape.time - scrape.t
            # Recorded wall time can jump; `t` cannot.
            scrape = msgspec.structs.replace(scrape, time=start + scrape.t)
            yield start + scrape.t, monitor.observe(scrape)


@contextmanager
def _progress(path: Path) -> Iterator[Callable[[int], object]]:
    if not sys.stderr.isatty():
        yield int
        return

    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("Replaying", total=path.stat().st_size or None)
        yield lambda done: progress.update(task, completed=done)
